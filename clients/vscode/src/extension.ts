// Start reading here, then chats.ts (the open chats), chat.ts (one of them) and actions.ts.
import * as vscode from "vscode";
import { Actions } from "./actions";
import { Chat } from "./chat";
import { Chats } from "./chats";
import { Comments } from "./comments";
import { Deciding } from "./deciding";
import { ChatList } from "./list";
import type { Command, Entry } from "./messages";
import { View } from "./view";

/** For each command of the palette, whether the chat gets the focus after it. */
const COMMANDS: Partial<Record<Command, boolean>> = {
  new: true,
  newInWorktree: true,
  fork: true,
  close: false,
  sessions: true,
  showWaiting: true,
  rename: true,
  model: true,
  mode: true,
  stop: true,
  undoRewind: true,
  reviewWorktree: false,
  apply: true,
  reviewChange: false,
  login: true,
  restart: true,
  log: false,
};
const NO_ENTRIES: Entry[] = [];

let stop: (() => Promise<void>) | undefined;

export function activate(extension: vscode.ExtensionContext): void {
  const view: View = new View(extension, {
    state: () => chats.state(),
    title: () => chats.shown?.record.title,
    entries: () => chats.shown?.timeline.entries ?? NO_ENTRIES,
    act: (action) => void actions.serve(action),
  });
  const [chats, comments] = [new Chats(extension, view), new Comments()];
  const [actions, list] = [new Actions(chats, view, comments), new ChatList(chats)];
  const { registerCommand } = vscode.commands;
  const refresh = () => view.refresh();
  const retry = () => chats.shown?.step && chats.restart();
  new Deciding(extension, chats, view);
  stop = () => chats.daemon.stop();
  list.refresh();
  extension.subscriptions.push(
    list,
    comments,
    chats.onDidChange(refresh),
    chats.onDidChange(() => list.refresh()),
    vscode.window.onDidChangeActiveTextEditor(refresh),
    vscode.window.onDidChangeActiveTextEditor(() => chats.followEditor()),
    vscode.window.onDidChangeTextEditorSelection(refresh),
    vscode.languages.onDidChangeDiagnostics(refresh),
    vscode.workspace.onDidGrantWorkspaceTrust(retry),
    vscode.workspace.onDidChangeConfiguration((it) => it.affectsConfiguration("lurus") && retry()),
    ...Object.keys(COMMANDS).map((type) =>
      registerCommand(`lurus.${type}`, (row) => command(type as Command, row)),
    ),
    registerCommand("lurus.focus", () => view.focus()),
    registerCommand("lurus.show", show),
    registerCommand("lurus.applySuggestion", (thread = comments.atCursor()) => {
      return thread && comments.apply(thread);
    }),
    registerCommand("lurus.dismissFinding", (thread) => comments.dismiss(thread)),
  );

  /** Serves a command for a row of the list, or else for the chat that is shown. */
  async function command(type: Command, row: unknown): Promise<void> {
    await actions.serve({ type, chat: row instanceof Chat ? row.record.key : undefined });
    if (COMMANDS[type]) await view.focus();
  }

  async function show(key: string): Promise<void> {
    const chat = chats.find(key);
    if (chat) chats.show(chat);
    await view.focus();
  }
}

/** VS Code waits for this, so a prompt that was just sent reaches its keeper. */
export function deactivate(): Promise<void> | undefined {
  return stop?.();
}
