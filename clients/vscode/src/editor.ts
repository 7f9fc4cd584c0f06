// What the editor knows and the disk does not: the selection, problems and unsaved typing.
import { realpathSync } from "node:fs";
import { basename, join, relative, resolve, sep } from "node:path";
import type { BufferRequest, Prompt, Tool } from "lurus-client";
import * as vscode from "vscode";

const MAX_PROBLEMS = 100;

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

/** Returns the open files that hold unsaved typing, by their real paths. */
export function unsaved(): Map<string, vscode.TextDocument> {
  const dirty = vscode.workspace.textDocuments.filter(
    ({ isDirty, uri }) => isDirty && uri.scheme === "file",
  );
  return new Map(dirty.map((document) => [real(document.fileName), document]));
}

/** Gives lurus a file's unsaved text to read, and saves it before an edit. */
export async function onBuffer({ path, save }: BufferRequest): Promise<string | undefined> {
  const document = unsaved().get(path);
  if (save) await document?.save();
  return document?.isDirty ? document.getText() : undefined;
}

/** Saves the workspace's files, as VS Code does before a task. Throws if one has a conflict. */
export async function saveAll(): Promise<void> {
  for (const [path, document] of unsaved()) {
    if (vscode.workspace.getWorkspaceFolder(document.uri) && !(await document.save())) {
      throw new Error(
        `${basename(path)} has changes that could not be saved. Save or revert it first.`,
      );
    }
  }
}

export interface Context {
  label: string;
  attachments: NonNullable<Prompt["attachments"]>;
}

/** Describes the active file: its name, its selected lines and its problems. */
export function editorContext(cwd: string): Context | undefined {
  const { document, selection } = vscode.window.activeTextEditor ?? {};
  if (!document || !selection) return undefined;
  const label = basename(document.fileName);
  if (document.isUntitled && !selection.isEmpty) {
    return {
      label,
      attachments: [{ type: "text", name: label, text: document.getText(selection) }],
    };
  }
  if (document.uri.scheme !== "file" || !isWithin(document.fileName, cwd)) return undefined;

  const path = relative(cwd, real(document.fileName));
  const found = problems(cwd, [[document.uri, vscode.languages.getDiagnostics(document.uri)]]);
  const count = found.length ? ` · ${found.length} problem${found.length > 1 ? "s" : ""}` : "";
  const text = `The user has ${path} open. ${found.length ? `Its problems:\n${listed(found)}` : ""}`;
  const editor = { type: "text", name: label + count, text: text.trim() } as const;
  if (selection.isEmpty) return { label: editor.name, attachments: [editor] };
  // The lines go by their path, so that lurus's rules on secret files hold for them.
  const startLine = selection.start.line + 1;
  const endLine = selection.end.line + (selection.end.character > 0 ? 1 : 0);
  return {
    label: `${label}:${startLine}${endLine > startLine ? `-${endLine}` : ""}${count}`,
    attachments: [{ type: "file", path, startLine, endLine }, ...(found.length ? [editor] : [])],
  };
}

/** Lets the model read the Problems panel, as it may want to after an edit. */
export function problemsTool(cwd: string): Tool {
  return {
    name: "Problems",
    description:
      "Lists the errors and warnings that the user's editor shows, mostly for open files.",
    inputSchema: { type: "object", properties: {} },
    readOnly: true,
    run: () => listed(problems(real(cwd), vscode.languages.getDiagnostics())) || "There are none.",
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
