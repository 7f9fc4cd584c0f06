// Runs `lurus review`. The findings are drawn by comments.ts.
import { execFile } from "node:child_process";
import { delimiter, isAbsolute } from "node:path";
import * as vscode from "vscode";
import { findProgram } from "./setup";

const MAX_REPORT_BYTES = 64 * 1024 * 1024;

export interface Finding {
  path: string;
  line: number;
  endLine?: number;
  severity: "error" | "warning" | "note";
  message: string;
  suggestion?: string;
  /** The lines that the suggestion replaces, as the reviewer saw them. */
  replaces?: string;
}

export interface Report {
  summary: string;
  findings: Finding[];
}

/** Asks what to review, and returns the command's flags for that. */
export async function pickChange(folder: string): Promise<string[] | undefined> {
  const title = `Review a change in ${folder}`;
  const choices = ["Uncommitted changes", "The commits since a branch…"];
  const picked = await vscode.window.showQuickPick(choices, { title });
  if (picked !== choices[1]) return picked ? [] : undefined;
  const options = { title, prompt: "The branch to compare with", value: "origin/main" };
  const base = (await vscode.window.showInputBox(options))?.trim();
  return base ? [`--base=${base}`] : undefined;
}

/** Returns undefined if the user cancels. A review that failed midway says so in its summary. */
export async function review(cwd: string, flags: string[]): Promise<Report | undefined> {
  // A relative entry would lead into the workspace, which may be a stranger's.
  const PATH = (process.env.PATH ?? "").split(delimiter).filter(isAbsolute).join(delimiter);
  const options = { cwd, env: { ...process.env, PATH }, maxBuffer: MAX_REPORT_BYTES };
  const [program, title] = [findProgram(), "lurus is reviewing the change"];
  return vscode.window.withProgress(
    { location: vscode.ProgressLocation.Notification, title, cancellable: true },
    (_, token) =>
      new Promise((resolve, reject) => {
        const command = ["review", "--output-format=json", ...flags];
        const child = execFile(program, command, options, (error, stdout, stderr) => {
          if (token.isCancellationRequested) return resolve(undefined);
          try {
            resolve(JSON.parse(stdout));
          } catch {
            const cause = stderr.trim().split("\n").at(-1) || error?.message;
            reject(new Error(`The review failed. ${cause}`));
          }
        });
        child.stdin?.end();
        token.onCancellationRequested(() => child.kill());
      }),
  );
}
