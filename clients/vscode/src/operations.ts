// Tells lurus of the files that the user creates, renames and deletes in VS Code.
import { lstat, readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import * as vscode from "vscode";

/** Says that these paths, as they are now, are the user's work. It never rejects. */
export type Report = (paths: string[]) => Promise<void>;

const NOT_RECORDED = [".git", "node_modules"];

export function reportOperations(report: Report): vscode.Disposable[] {
  const { workspace } = vscode;
  const doomed = new Map<string, string[]>(); // a folder cannot be listed once it is deleted
  return [
    workspace.onDidCreateFiles(async ({ files }) => {
      for (const uri of files) await report(await pathsIn(uri));
    }),
    workspace.onDidRenameFiles(async ({ files }) => {
      for (const { oldUri, newUri } of files) {
        const paths = await pathsIn(newUri);
        const old = paths.map((path) => oldUri.fsPath + path.slice(newUri.fsPath.length));
        await report([...old, ...paths]);
      }
    }),
    workspace.onWillDeleteFiles((event) => {
      const list = async (uri: vscode.Uri) => doomed.set(uri.fsPath, await pathsIn(uri));
      event.waitUntil(Promise.all(event.files.map(list)).then(() => {}));
    }),
    workspace.onDidDeleteFiles(({ files }) => {
      for (const { fsPath } of files) {
        void report(doomed.get(fsPath) ?? []);
        doomed.delete(fsPath);
      }
    }),
    workspace.onDidSaveNotebookDocument(async ({ uri }) => report(await pathsIn(uri))),
  ];
}

async function pathsIn({ scheme, fsPath }: vscode.Uri): Promise<string[]> {
  if (scheme !== "file") return [];
  const isFolder = (await lstat(fsPath).catch(() => undefined))?.isDirectory();
  return isFolder ? walk(fsPath) : [fsPath];
}

async function walk(folder: string): Promise<string[]> {
  if (NOT_RECORDED.includes(basename(folder))) return [folder];
  const entries = await readdir(folder, { withFileTypes: true }).catch(() => []);
  const inner = entries.map(async (entry) => {
    const path = join(folder, entry.name);
    return entry.isDirectory() ? walk(path) : [path];
  });
  return [folder, ...(await Promise.all(inner)).flat()];
}
