import { randomUUID } from "node:crypto";
import type { SessionEntry } from "lurus-client";
import * as vscode from "vscode";
import { Activity } from "./activity";
import { Buffers } from "./buffers";
import { Chat, type Surroundings } from "./chat";
import { Conflicts } from "./conflicts";
import { Daemon } from "./daemon";
import { Diffs } from "./diffs";
import { activeFolder, folderName, storeFolder } from "./folders";
import { Memory, type ChatRecord } from "./memory";
import type { State, Words } from "./messages";
import { reportOperations } from "./operations";
import { modeLabel } from "./pickers";
import { noFolder } from "./setup";
import { Store } from "./store";
import type { View } from "./view";

/** After this time out of sight and idle, a chat lets its keeper end. Showing it opens it again. */
const REST_MILLISECONDS = 10 * 60_000;
const MAX_TITLE_CHARACTERS = 200;

/** The chats that are open in this window, of which the view shows one. */
export class Chats implements Surroundings {
  readonly activity = new Activity();
  readonly daemon: Daemon;
  readonly diffs: Diffs;
  readonly conflicts: Conflicts;
  readonly memory: Memory;
  readonly #changes = new vscode.EventEmitter<void>();
  readonly onDidChange = this.#changes.event;
  readonly #rests = new Map<Chat, NodeJS.Timeout>();
  all: Chat[];
  shown: Chat | undefined;
  #buffers: Buffers | undefined;

  constructor(
    private readonly extension: vscode.ExtensionContext,
    private readonly view: View,
  ) {
    this.daemon = new Daemon((why) => this.all.forEach((chat) => chat.relink(why)), this.report);
    this.diffs = new Diffs(extension, () => this.daemon.client);
    const store = new Store(storeFolder(extension));
    this.conflicts = new Conflicts(extension, store, (news) => {
      this.#changes.fire();
      if (news) void view.callUser(news);
    });
    this.memory = new Memory(store, extension.workspaceState);
    this.all = this.memory.chats.map((record) => new Chat(record, this));
    // One that went on while no window was open may be waiting for the user.
    for (const chat of this.all) if (chat.record.title) void chat.open({ attachOnly: true });
    extension.subscriptions.push(this.daemon.log, ...reportOperations(this.daemon.tellOfSaves));
  }

  /** The guard of the user's typing. Nobody pays for it before they have opened a chat. */
  buffers(): Buffers {
    const { extension, activity, conflicts, daemon, report } = this;
    return (this.#buffers ??= new Buffers(
      extension,
      activity,
      conflicts,
      daemon.tellOfSaves,
      report,
    ));
  }

  find(key: string | undefined): Chat | undefined {
    return this.all.find(({ record }) => record.key === key);
  }

  /** Returns the chat that is shown. At first that is the one with `key`, the last, or a new one. */
  current(key?: string): Chat | undefined {
    if (this.shown) return this.shown;
    // After a reload, the window's last extension host may not have ended yet.
    const own = key && !this.find(key) && this.memory.chat(key);
    if (own) this.all.push(new Chat(own, this));
    const chat = this.find(key) ?? this.find(this.memory.shown) ?? this.all.at(-1);
    const cwd = activeFolder() ?? vscode.workspace.workspaceFolders?.[0]?.uri.fsPath;
    if (chat) return this.show(chat);
    return cwd ? this.start(cwd, false) : undefined;
  }

  show(chat: Chat): Chat {
    const earlier = this.shown;
    this.shown = chat;
    this.memory.shown = chat.record.key;
    this.offerDraft();
    chat.ready().catch(() => {}); // its step says why
    if (earlier && earlier !== chat && this.all.includes(earlier)) {
      if (earlier.isBlank && !this.memory.hasDraft(earlier.record.key)) void this.close(earlier);
      else this.changed(earlier);
    }
    this.changed(chat);
    return chat;
  }

  offerDraft(): void {
    const key = this.shown?.record.key;
    const text = key && this.memory.leftDraft(key);
    if (!key || !text) return;
    this.memory.keepDraft(key, text); // it is now this window's
    this.view.post({ type: "leftDraft", chat: key, text });
  }

  start(cwd: string, inWorktree: boolean): Chat {
    return this.show(this.#add({ cwd, inWorktree }));
  }

  resume({ sessionId, cwd, title, worktree = false }: SessionEntry): Chat {
    const open = this.all.find(({ record }) => record.sessionId === sessionId);
    const fields = { sessionId, cwd, title, inWorktree: worktree };
    return this.show(open ?? this.#add(fields, this.memory.keyOf(sessionId)));
  }

  /** Goes on in a copy of a chat, without the prompts from `before` on, or else its open ones. */
  async fork(original: Chat, before?: number): Promise<Chat> {
    const forkBefore = before ?? original.session?.openPrompts[0]?.promptNumber;
    const { sessionId: fork, cwd, inWorktree, title } = original.record;
    if (!fork || !title)
      throw new Error("This chat has no prompt yet, so there is nothing to fork.");
    const chat = this.#add({ cwd, inWorktree });
    const opening = chat.open({ fork, forkBefore });
    this.show(chat);
    await opening;
    if (chat.session) {
      // A copy without any prompt gets its title from its first.
      if (chat.record.title) await chat.rename(`Fork of ${title}`.slice(0, MAX_TITLE_CHARACTERS));
      return chat;
    }
    // To try again would start an empty chat in the fork's place.
    const { step } = chat;
    this.show(original);
    await this.close(chat);
    throw new Error(`The chat could not be forked. ${step?.text}`);
  }

  /** Takes a chat off the list. Its session goes on, and stays among the earlier chats. */
  async close(chat: Chat): Promise<void> {
    this.all = this.all.filter((each) => each !== chat);
    this.memory.close(chat.record);
    if (this.shown === chat) {
      this.shown = undefined;
      this.current();
    }
    this.#changes.fire();
    await this.#leave(chat);
  }

  /** Moves a chat that has had no prompt to the folder of the active file. */
  async followEditor(): Promise<void> {
    const [chat, cwd] = [this.shown, activeFolder()];
    if (!chat?.isBlank || !cwd || cwd === chat.record.cwd) return;
    const record = { ...chat.record, cwd, sessionId: undefined };
    const moved = new Chat(record, this);
    this.all = this.all.map((each) => (each === chat ? moved : each));
    this.show(moved);
    await this.#leave(chat);
  }

  /** Opens the shown chat again, as after a change of the program, or for one that is stuck. */
  async restart(): Promise<void> {
    const attached = this.all.filter(({ session }) => session);
    await Promise.all(this.all.map((chat) => chat.leave()));
    await this.daemon.stop();
    for (const chat of new Set([...attached, this.current()])) void chat?.open();
    this.#changes.fire();
  }

  changed(chat: Chat): void {
    clearTimeout(this.#rests.get(chat));
    this.#rests.delete(chat);
    if (!this.all.includes(chat)) return;
    this.memory.keep(chat.record);
    if (chat === this.shown) chat.unseen = undefined;
    else if (chat.session && !chat.isAtWork && chat.asks.all.length === 0)
      this.#rests.set(
        chat,
        setTimeout(() => chat.leave(), REST_MILLISECONDS),
      );
    this.#changes.fire();
  }

  needsUser(chat: Chat): void {
    const show = () => this.all.includes(chat) && this.show(chat);
    void this.view.callUser("lurus is waiting for you.", show);
  }

  giveBack(chat: Chat, words: Words): void {
    this.view.post({ type: "giveBack", chat: chat.record.key, words });
  }

  readonly report = (error: unknown): void => {
    if (this.shown) this.shown.report(error);
    else this.daemon.log.appendLine(String(error));
  };

  state(): State {
    const chat = this.shown;
    const { record, session } = chat ?? {};
    return {
      chat: record?.key ?? "",
      step: chat ? chat.step : noFolder().step,
      session: record &&
        session && {
          cwd: session.state.cwd,
          folder: folderName(record.cwd),
          inWorktree: record.inWorktree,
          model: session.state.fallbackModel ?? session.state.model ?? "",
          mode: modeLabel(session.state),
        },
      busy: chat?.isBusy ?? false,
      asks: chat?.asks.all ?? [],
      isArmed: chat?.asks.isArmed ?? true,
      conflicts: this.conflicts.all,
      sending: chat?.outbox.sending.map(({ text }) => text) ?? [],
      context: chat?.context?.label,
      othersWaiting: this.waiting.filter((each) => each !== chat).length,
    };
  }

  get waiting(): Chat[] {
    return this.all.filter(({ asks }) => asks.all.length > 0);
  }

  #add(fields: Omit<ChatRecord, "key" | "addedAt">, key: string = randomUUID()): Chat {
    const chat = new Chat({ key, addedAt: Date.now(), ...fields }, this);
    this.all.push(chat);
    return chat;
  }

  async #leave(chat: Chat): Promise<void> {
    // A session that was never opened here may hold more than we know of.
    const sessionId = chat.isBlank && chat.session?.id;
    await chat.leave();
    if (!sessionId || !chat.isBlank) return;
    // This spares its keeper ten idle minutes. It is refused while another window shows the chat.
    await this.daemon.client.request("session_delete", { sessionId }).catch(() => {});
  }
}
