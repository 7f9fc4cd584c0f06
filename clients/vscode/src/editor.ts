// What the editor knows and the disk does not: the selection and the problems.
import { realpathSync } from "node:fs";
import { basename, join, relative, resolve, sep } from "node:path";
import type { Prompt, Tool } from "lurus-client";
import * as vscode from "vscode";

const MAX_PROBLEMS = 100;
const MAX_SELECTIONS = 10;

/** Resolves links, as lurus does in every path that it reports. */
export function real(path: string): string {
  try {
    return realpathSync(path);
  } catch {
    return resolve(path); // it may not exist yet
  }
}

export function isWithin(path: string, folder: string): boolean {
  return [resolve(path), real(path)].some((each) =>
    [folder, real(folder)].some((root) => join(each, sep).startsWith(join(root, sep))),
  );
}

/** Returns the address under which VS Code knows a file, so that it is not opened twice. */
export function uriOf(path: string): vscode.Uri {
  const folder = vscode.workspace.workspaceFolders?.find(({ uri }) => isWithin(path, uri.fsPath));
  if (!folder) return vscode.Uri.file(path);
  return vscode.Uri.joinPath(folder.uri, relative(real(folder.uri.fsPath), real(path)));
}

/** Opens `path` or `path:line`. */
export async function openFile(cwd: string, target: string): Promise<void> {
  const [, path = "", line = "1"] = /^(.*?)(?:(?::|#L)([1-9]\d*)[-:L\d]*)?$/s.exec(target) ?? [];
  const selection = new vscode.Range(Number(line) - 1, 0, Number(line) - 1, 0);
  await vscode.commands.executeCommand("vscode.open", uriOf(resolve(cwd, path)), { selection });
}

export interface Context {
  label: string;
  attachments: NonNullable<Prompt["attachments"]>;
}

/**
 * Describes the active file: its name, its selected lines and its problems. `checkout` differs from
 * `workingFolder` for a chat in a worktree.
 */
export function editorContext(workingFolder: string, checkout: string): Context | undefined {
  const { document, selections = [] } = vscode.window.activeTextEditor ?? {};
  if (!document) return undefined;
  const label = basename(document.fileName);
  const selected = selections
    .filter(({ isEmpty }) => !isEmpty)
    .sort((one, other) => one.start.compareTo(other.start));
  if (document.isUntitled && selected.length > 0) {
    const text = selected.map((range) => document.getText(range)).join("\n…\n");
    return { label, attachments: [{ type: "text", name: label, text }] };
  }
  const cwd = [workingFolder, checkout].find((folder) => isWithin(document.fileName, folder));
  if (document.uri.scheme !== "file" || !cwd) return undefined;

  const path = relative(cwd, real(document.fileName));
  const found = problems(cwd, [[document.uri, vscode.languages.getDiagnostics(document.uri)]]);
  const count = found.length ? ` · ${found.length} problem${found.length > 1 ? "s" : ""}` : "";
  const text = `The user has ${path} open. ${found.length ? `Its problems:\n${listed(found)}` : ""}`;
  const editor = { type: "text", name: label + count, text: text.trim() } as const;
  if (selected.length === 0) return { label: editor.name, attachments: [editor] };
  const spans = linesOf(selected);
  const names = spans.map(({ startLine, endLine }) =>
    endLine > startLine ? `${startLine}-${endLine}` : startLine,
  );
  // The lines go by their path, so that lurus's rules on secret files hold for them.
  // In a worktree's copy of the file, other lines may have these numbers.
  const source = cwd === workingFolder ? path : real(document.fileName);
  const files = spans.map((span) => ({ type: "file", path: source, ...span }) as const);
  return {
    label: `${label}:${names.join(",")}${count}`,
    attachments: [...files, ...(found.length ? [editor] : [])],
  };
}

/** Returns the lines of sorted ranges. Neighbours are joined, and so is all beyond the limit. */
function linesOf(ranges: vscode.Range[]) {
  const spans: { startLine: number; endLine: number }[] = [];
  for (const { start, end } of ranges) {
    const [last, endLine] = [spans.at(-1), end.line + (end.character > 0 ? 1 : 0)];
    if (last && (start.line <= last.endLine || spans.length === MAX_SELECTIONS))
      last.endLine = endLine;
    else spans.push({ startLine: start.line + 1, endLine });
  }
  return spans;
}

/** Lets the model read the Problems panel, as it may want to after an edit. */
export function problemsTool(cwd: () => string): Tool {
  return {
    name: "Problems",
    description:
      "Lists the errors and warnings that the user's editor shows, mostly for open files.",
    inputSchema: { type: "object", properties: {} },
    readOnly: true,
    optional: true, // the prompt goes on when the window has closed
    run: () =>
      listed(problems(real(cwd()), vscode.languages.getDiagnostics())) || "There are none.",
  };
}

function problems(cwd: string, files: [vscode.Uri, vscode.Diagnostic[]][]): string[] {
  return files
    .filter(([uri, all]) => all.length > 0 && uri.scheme === "file" && isWithin(uri.fsPath, cwd))
    .flatMap(([uri, all]) => {
      const path = relative(cwd, real(uri.fsPath));
      return all
        .filter(({ severity }) => severity <= vscode.DiagnosticSeverity.Warning)
        .map(({ range, severity, message }) => {
          return `${path}:${range.start.line + 1}: ${vscode.DiagnosticSeverity[severity]}: ${message}`;
        });
    });
}

function listed(lines: string[]): string {
  const more = lines.length > MAX_PROBLEMS ? [`and ${lines.length - MAX_PROBLEMS} more`] : [];
  return [...lines.slice(0, MAX_PROBLEMS), ...more].join("\n");
}
