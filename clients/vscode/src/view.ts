import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { Entry, FromView, State, ToView } from "./messages";

const FRAME_MILLISECONDS = 30;

/** What the view shows, and whom it tells what the user does. */
export interface Source {
  state(): State;
  title(): string | undefined;
  /** The same list for as long as it only grows. */
  entries(): Entry[];
  act(action: FromView): void;
}

/** The webview. It may be rebuilt at any time, and then gets all that it shows again. */
export class View implements vscode.WebviewViewProvider {
  #view: vscode.WebviewView | undefined;
  #isReady = false;
  #sent: { chat: string; entries: Entry[]; count: number } | undefined;
  #held: ToView[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly extension: vscode.ExtensionContext,
    private readonly source: Source,
  ) {
    const options = { webviewOptions: { retainContextWhenHidden: true } };
    extension.subscriptions.push(
      vscode.window.registerWebviewViewProvider("lurus.chat", this, options),
    );
  }

  get isVisible(): boolean {
    return this.#view?.visible ?? false;
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    const dist = vscode.Uri.joinPath(this.extension.extensionUri, "dist");
    this.#view = view;
    view.webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [dist] };
    view.webview.html = page(view.webview, dist);
    view.webview.onDidReceiveMessage((action: FromView) => {
      if (action.type === "ready") {
        [this.#isReady, this.#sent] = [true, undefined];
        this.refresh();
      }
      this.source.act(action);
    });
    view.onDidDispose(() => {
      this.#view = undefined;
      this.#isReady = false;
    });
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

  /** Calls the user to the view. Notifications run links, so no model's text goes into one. */
  async callUser(message: string, prepare?: () => unknown): Promise<void> {
    if (this.isVisible) return;
    if (!(await vscode.window.showInformationMessage(message, "Show"))) return;
    prepare?.();
    await this.focus();
  }

  #send(view: vscode.WebviewView): void {
    const [state, entries, sent] = [this.source.state(), this.source.entries(), this.#sent];
    const replace = sent?.entries !== entries || sent.chat !== state.chat;
    const messages: ToView[] = [
      { type: "state", state },
      { type: "entries", entries: entries.slice(replace ? 0 : sent.count), replace },
      ...this.#held.splice(0),
    ];
    this.#sent = { chat: state.chat, entries, count: entries.length };
    for (const message of messages) void view.webview.postMessage(message);
    view.title = this.source.title();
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
