// Which of the workspace's folders a chat works in, and where the workspace's store lies.
import { createHash } from "node:crypto";
import { basename, join } from "node:path";
import * as vscode from "vscode";
import { real } from "./editor";
import { noFolder } from "./setup";

export function allFolders(): string[] {
  const folders = (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => uri.fsPath);
  if (folders.length === 0) throw noFolder();
  return folders;
}

export function activeFolder(): string | undefined {
  const active = vscode.window.activeTextEditor?.document.uri;
  return active && vscode.workspace.getWorkspaceFolder(active)?.uri.fsPath;
}

/** Returns the only folder, or that of the active file, or else the one that the user picks. */
export async function chooseFolder(): Promise<string | undefined> {
  const folders = allFolders();
  if (folders.length === 1) return folders[0];
  const options = { placeHolder: "The folder to work in" };
  return activeFolder() ?? (await vscode.window.showWorkspaceFolderPick(options))?.uri.fsPath;
}

export function folderName(path: string): string {
  const folders = vscode.workspace.workspaceFolders ?? [];
  const isIt = ({ uri }: vscode.WorkspaceFolder) =>
    uri.fsPath === path || real(uri.fsPath) === path;
  return folders.find(isIt)?.name ?? basename(path);
}

/** Returns the same folder in every window of the workspace, which `storageUri` is not. */
export function storeFolder({ globalStorageUri, workspaceState }: vscode.ExtensionContext): string {
  const { workspaceFile, workspaceFolders } = vscode.workspace;
  const address = String(workspaceFile ?? workspaceFolders?.[0]?.uri);
  // VS Code carries this state over when a folder is added, or the workspace is saved.
  const name = workspaceState.get("store", createHash("sha256").update(address).digest("hex"));
  void workspaceState.update("store", name);
  return join(globalStorageUri.fsPath, "workspaces.v1", name);
}
