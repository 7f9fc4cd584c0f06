// Start reading here, then chat.ts (the daemon and first run) and conversation.ts (one session).
import * as vscode from "vscode";
import { Chat } from "./chat";
import type { Command } from "./messages";

const COMMANDS: Command[] = [
  "new",
  "sessions",
  "rename",
  "model",
  "mode",
  "stop",
  "login",
  "restart",
  "log",
];

let chat: Chat | undefined;

export function activate(extension: vscode.ExtensionContext): void {
  const { view, diffs } = (chat = new Chat(extension));
  const { registerCommand } = vscode.commands;
  extension.subscriptions.push(
    ...COMMANDS.map((type) => registerCommand(`lurus.${type}`, () => chat?.command(type))),
    registerCommand("lurus.focus", () => view.focus()),
    registerCommand("lurus.allowEdit", (uri) => decide(uri, "allow_once")),
    registerCommand("lurus.denyEdit", (uri) => decide(uri, "deny")),
  );

  function decide(uri: vscode.Uri | undefined, decision: "allow_once" | "deny") {
    const requestId = diffs.requestOf(uri ?? vscode.window.activeTextEditor?.document.uri);
    return requestId && chat?.act({ type: "decide", requestId, decision });
  }
}

/** VS Code waits for this, so the session is saved and unlocked when a reload resumes it. */
export function deactivate(): Promise<void> | undefined {
  return chat?.dispose();
}
