import * as vscode from "vscode";
import type { Chat } from "./chat";
import type { Chats } from "./chats";
import type { DiffMove } from "./messages";
import type { View } from "./view";

/** Allowing and denying edits from their diffs, one after the other. */
export class Deciding {
  /** The chat whose last edit was decided in its diff, until the user turns to a file. */
  #chat: Chat | undefined;
  #opened: string | undefined;
  #isArming = false;

  constructor(
    extension: vscode.ExtensionContext,
    private readonly chats: Chats,
    private readonly view: View,
  ) {
    const { registerCommand } = vscode.commands;
    extension.subscriptions.push(
      registerCommand("lurus.allowEdit", (from) =>
        this.#decide(from, from === "key" ? "confirm" : "allow"),
      ),
      registerCommand("lurus.denyEdit", (uri) => this.#decide(uri, "escape")),
      chats.onDidChange(() => this.#showArming()),
      chats.onDidChange(() => this.#openNext()),
      vscode.window.onDidChangeTextEditorSelection(({ textEditor, kind }) => {
        const { Keyboard, Mouse } = vscode.TextEditorSelectionChangeKind;
        const isUsers = kind === Keyboard || kind === Mouse;
        // A diff that opened over that file would swallow their keys.
        if (isUsers && !chats.diffs.requestOf(textEditor.document.uri)) this.#chat = undefined;
      }),
    );
  }

  async #decide(uri: unknown, move: DiffMove): Promise<void> {
    const { chats } = this;
    const shown = uri instanceof vscode.Uri ? uri : vscode.window.activeTextEditor?.document.uri;
    const requestId = chats.diffs.requestOf(shown) ?? "";
    const chat = chats.all.find(({ asks }) => asks.mayAllow(requestId));
    if (!chat) return;
    [this.#chat, this.#opened] = [chats.show(chat), requestId];
    // The diff is about to close, and a second Ctrl+Enter must not type into the file behind it.
    await this.view.focus();
    this.view.post({ type: "inDiff", requestId, move });
  }

  #openNext(): void {
    if (this.#chat !== this.chats.shown || !this.#chat?.isBusy) this.#chat = undefined;
    const next = this.#chat?.asks.all[0]?.requestId;
    if (next && next !== this.#opened) void this.chats.diffs.showProposal((this.#opened = next));
  }

  /** Greys out the buttons above a diff while its request is too new to be answered. */
  #showArming(): void {
    const isArming = this.chats.all.some(({ asks }) => !asks.isArmed);
    if (isArming !== this.#isArming)
      void vscode.commands.executeCommand("setContext", "lurus.isArming", isArming);
    this.#isArming = isArming;
  }
}
