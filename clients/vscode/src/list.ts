import * as vscode from "vscode";
import type { Chat } from "./chat";
import type { Chats } from "./chats";
import { folderName } from "./folders";

const ICONS = {
  "waits for you": "bell-dot",
  working: "loading~spin",
  stuck: "warning",
  failed: "error",
  finished: "pass",
  idle: "comment",
};

/** The list of open chats. It also holds the badge, since a webview has none until it is shown. */
export class ChatList implements vscode.TreeDataProvider<Chat> {
  readonly #changes = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.#changes.event;
  readonly #tree = vscode.window.createTreeView("lurus.chats", { treeDataProvider: this });
  #drawn = "";

  constructor(private readonly chats: Chats) {
    this.#tree.onDidChangeVisibility(() => this.#selectShown());
  }

  getParent(): undefined {}

  getChildren(parent?: Chat): Chat[] {
    return parent ? [] : this.chats.all;
  }

  getTreeItem(chat: Chat): vscode.TreeItem {
    const { key, title = "New chat", cwd, inWorktree } = chat.record;
    const [state, isShown] = [stateOf(chat), chat === this.chats.shown];
    const facts = [folderName(cwd), inWorktree && "worktree", state].filter(Boolean);
    return {
      id: key,
      label: title,
      description: facts.join(" · "),
      tooltip: `${title}\n${cwd}`,
      iconPath: new vscode.ThemeIcon(ICONS[state]),
      command: { command: "lurus.show", title: "Show", arguments: [key] },
      accessibilityInformation: {
        label: [title, ...facts, ...(isShown ? ["shown"] : [])].join(", "),
      },
    };
  }

  /** Draws the list again if it differs, which few of a stream's events make it do. */
  refresh(): void {
    const { all, shown, waiting, conflicts } = this.chats;
    const value = waiting.length + conflicts.all.length;
    const rows = all.map((chat) => [chat.record, stateOf(chat), chat === shown]);
    const drawn = JSON.stringify([value, rows]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    this.#tree.badge = { value, tooltip: "Waiting for you" };
    this.#changes.fire();
    this.#selectShown();
  }

  dispose(): void {
    this.#tree.dispose();
  }

  #selectShown(): void {
    const [{ shown }, { visible, selection }] = [this.chats, this.#tree];
    // It fails if the chat is closed meanwhile.
    if (shown && visible && selection[0] !== shown)
      this.#tree.reveal(shown).then(undefined, () => {});
  }
}

function stateOf({ asks, isBusy, step, unseen }: Chat): keyof typeof ICONS {
  if (asks.all.length > 0) return "waits for you";
  if (isBusy) return "working";
  return step ? "stuck" : (unseen ?? "idle");
}
