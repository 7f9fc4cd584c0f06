import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { Action, Entry, State, ToView } from "./messages";

const FRAME_MILLISECONDS = 30;

/** The webview. It may be rebuilt at any time, so everything that it shows is kept here. */
export class View implements vscode.WebviewViewProvider {
  #view: vscode.WebviewView | undefined;
  #isReady = false;
  #entries: Entry[] = [];
  #sent = 0;
  #held: ToView[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly extension: vscode.ExtensionContext,
    private readonly state: () => State,
    private readonly act: (action: Action) => void,
  ) {
    const options = { webviewOptions: { retainContextWhenHidden: true } };
    extension.subscriptions.push(
      vscode.window.registerWebviewViewProvider("lurus.chat", this, options),
    );
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    const { extensionUri, workspaceState } = this.extension;
    const dist = vscode.Uri.joinPath(extensionUri, "dist");
    this.#view = view;
    view.webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [dist] };
    view.webview.html = page(view.webview, dist);
    view.webview.onDidReceiveMessage((action: Action) => {
      // A webview's own state is stored too seldom to survive a sudden reload.
      if (action.type === "typed") return void workspaceState.update("draft", action.text);
      if (action.type === "ready") {
        this.#isReady = true;
        this.post({ type: "draft", text: workspaceState.get("draft", "") });
        this.replace(this.#entries);
      }
      this.act(action);
    });
    view.onDidDispose(() => {
      this.#view = undefined;
      this.#isReady = false;
    });
  }

  add(entry: Entry): void {
    this.#entries.push(entry);
    this.refresh();
  }

  replace(entries: Entry[]): void {
    this.#entries = entries;
    this.#sent = 0;
    this.refresh();
  }

  post(message: ToView): void {
    this.#held.push(message);
    this.refresh();
  }

  /** Sends what is new with the next frame, so that a fast stream costs few messages. */
  refresh(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      if (this.#view && this.#isReady) this.#send(this.#view);
    }, FRAME_MILLISECONDS);
  }

  async focus(): Promise<void> {
    await vscode.commands.executeCommand("lurus.chat.focus");
    this.post({ type: "focus" });
  }

  /** Says that an answer is wanted. Notifications run links, so no model's text goes into one. */
  async callUser(): Promise<void> {
    if (this.#view?.visible) return;
    if (await vscode.window.showInformationMessage("lurus is waiting for you.", "Show"))
      await this.focus();
  }

  #send(view: vscode.WebviewView): void {
    const state = this.state();
    const messages: ToView[] = [
      { type: "state", state },
      { type: "entries", entries: this.#entries.slice(this.#sent), replace: this.#sent === 0 },
      ...this.#held.splice(0),
    ];
    this.#sent = this.#entries.length;
    for (const message of messages) void view.webview.postMessage(message);
    view.title = state.title;
    view.badge = { value: state.asks.length, tooltip: "Waiting for you" };
  }
}

/** The policy admits our own script, style and font, no image or connection, and no HTML strings. */
function page(webview: vscode.Webview, dist: vscode.Uri): string {
  const file = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(dist, name));
  const nonce = randomUUID();
  const policy = [
    "default-src 'none'",
    `script-src 'nonce-${nonce}'`,
    `style-src ${webview.cspSource}`,
    `font-src ${webview.cspSource}`,
    "base-uri 'none'",
    "form-action 'none'",
    "require-trusted-types-for 'script'",
  ];
  return `<!DOCTYPE html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
    <link rel="stylesheet" href="${file("webview.css")}">
  </head>
  <body><script nonce="${nonce}" src="${file("webview.js")}"></script></body>
</html>`;
}
