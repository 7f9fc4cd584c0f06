// The way to the extension.
import type { Action, FromView } from "../src/messages";

declare function acquireVsCodeApi(): { postMessage(message: FromView): void };

const vscode = acquireVsCodeApi();

// Unlike a webview's own state, `sessionStorage` belongs to one window and is written at once.
let shown = sessionStorage.getItem("chat") ?? undefined;

export function setShownChat(chat: string): void {
  shown = chat;
  sessionStorage.setItem("chat", chat);
}

export function post(action: Action, chat = shown): void {
  vscode.postMessage({ ...action, chat });
}
