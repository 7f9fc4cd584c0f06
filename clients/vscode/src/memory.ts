// What the workspace remembers of its chats. Its windows share it, so each writes only what it knows.
import type { SessionOptions } from "lurus-client";
import type * as vscode from "vscode";
import type { Store } from "./store";

export interface ChatRecord {
  /** Names the chat, which may have no session yet, or lose one that never had a prompt. */
  key: string;
  /** Its place in the list. */
  addedAt: number;
  /** The folder in the workspace. For a worktree, that is in its checkout. */
  cwd: string;
  inWorktree: boolean;
  sessionId?: string;
  title?: string;
  /** What the user chose, for a session that must be started afresh. */
  choices?: Pick<SessionOptions, "settings" | "approvals">;
}

/** What a window has written, with its extension host, by which others tell that it is still open. */
interface Written<T> {
  value: T;
  pid: number;
}

/** A closed chat is remembered only for the sake of its draft. */
type WrittenChat = Written<ChatRecord> & { isClosed?: boolean };

const CHAT = "chat.";
const DRAFT = "draft.";

export class Memory {
  readonly #written = new Map<string, string>();

  constructor(
    private readonly store: Store,
    earlier: vscode.Memento,
  ) {
    this.#migrate(earlier);
  }

  /** The open chats. One that has had no prompt belongs to its own window, while that is open. */
  get chats(): ChatRecord[] {
    return this.#all
      .filter(({ value, pid, isClosed }) => !isClosed && (value.title || !isOtherWindow(pid)))
      .map(({ value }) => value)
      .sort((one, other) => one.addedAt - other.addedAt);
  }

  chat(key: string): ChatRecord | undefined {
    return this.store.get<WrittenChat>(CHAT + key)?.value;
  }

  /** Returns the key that a session's chat has in any window, so that it is never listed twice. */
  keyOf(sessionId: string): string | undefined {
    return this.#all.find(({ value }) => value.sessionId === sessionId)?.value.key;
  }

  /** The key of the chat that any window showed last. */
  get shown(): string | undefined {
    return this.store.get("shown");
  }

  set shown(key: string) {
    this.store.set("shown", key);
  }

  keep(record: ChatRecord): void {
    const text = JSON.stringify(record);
    if (this.#written.get(record.key) === text) return;
    this.#written.set(record.key, text);
    this.store.set(CHAT + record.key, { value: record, pid: process.pid });
  }

  /** The draft of a stored chat comes back when that is opened again. */
  close(record: ChatRecord): void {
    const { key, title } = record;
    this.#written.delete(key);
    if (title && this.hasDraft(key))
      this.store.set(CHAT + key, { value: record, pid: process.pid, isClosed: true });
    else for (const prefix of [CHAT, DRAFT]) this.store.set(prefix + key, undefined);
  }

  keepDraft(key: string, text: string): void {
    this.store.set(DRAFT + key, text ? { value: text, pid: process.pid } : undefined);
  }

  hasDraft(key: string): boolean {
    return this.store.get(DRAFT + key) !== undefined;
  }

  /** Returns a chat's draft, unless another window that is still open holds it. */
  leftDraft(key: string): string {
    const draft = this.store.get<Written<string>>(DRAFT + key);
    return draft && !isOtherWindow(draft.pid) ? draft.value : "";
  }

  get #all(): WrittenChat[] {
    const keys = this.store.keys().filter((key) => key.startsWith(CHAT));
    return keys.flatMap((key) => this.store.get<WrittenChat>(key) ?? []);
  }

  /** Takes over the one chat and draft that version 0.1 remembered. */
  #migrate(earlier: vscode.Memento): void {
    const session = earlier.get<{ sessionId: string; cwd: string }>("session");
    if (!session) return;
    this.keep({ key: session.sessionId, addedAt: 0, ...session, inWorktree: false });
    this.keepDraft((this.shown = session.sessionId), earlier.get("draft", ""));
    for (const key of ["session", "draft"]) void earlier.update(key, undefined);
  }
}

function isOtherWindow(pid: number): boolean {
  try {
    return pid !== process.pid && process.kill(pid, 0);
  } catch {
    return false;
  }
}
