// One chat is one kept session, to which this window attaches.
//
// The session goes on whatever happens here, so every way to lose it (a reload, the death of our
// daemon, a rest) has the same cure: attach again, and read the history.
import { LurusError, type Event, type Session, type SessionOptions } from "lurus-client";
import type { Activity } from "./activity";
import { Asks } from "./asks";
import type { Buffers } from "./buffers";
import type { Daemon } from "./daemon";
import type { Diffs } from "./diffs";
import { editorContext, problemsTool, type Context } from "./editor";
import type { ChatRecord } from "./memory";
import type { Entry, Step, Words } from "./messages";
import { Outbox } from "./outbox";
import { reminders } from "./rewinds";
import { closedElsewhere, stepFor } from "./setup";
import { Timeline } from "./timeline";

/** A link that breaks twice within this time is left broken, for the user to see. */
const RELINK_MILLISECONDS = 10_000;

export interface Surroundings {
  daemon: Daemon;
  diffs: Diffs;
  activity: Activity;
  buffers(): Buffers;
  /** Something of the chat's has changed. */
  changed(chat: Chat): void;
  needsUser(chat: Chat): void;
  giveBack(chat: Chat, words: Words): void;
}

type Opening = Pick<SessionOptions, "fork" | "forkBefore" | "attachOnly" | "settings" | "persist">;

export class Chat {
  readonly asks: Asks;
  readonly outbox: Outbox;
  timeline = new Timeline();
  /** Undefined while the chat is opening, resting or stuck. */
  session: Session | undefined;
  /** What it is stuck on. */
  step: Step | undefined;
  /** How its last prompt ended, if that was out of the user's sight. */
  unseen: "finished" | "failed" | undefined;
  readonly jobs = new Set<number>();
  #opening: Promise<void> | undefined;
  #linked: Session | undefined; // whose events count, which begins before `session` is set
  #working = 0;
  #cost: number | null = null; // the history lacks what rewound prompts have cost
  #lostAt = 0;

  constructor(
    readonly record: ChatRecord,
    private readonly around: Surroundings,
  ) {
    const saveAll = () => this.saveFiles();
    this.asks = new Asks(around.diffs, saveAll, (isNew) => {
      around.changed(this);
      if (isNew) around.needsUser(this);
    });
    this.outbox = new Outbox(
      () => this.ready(),
      saveAll,
      (words) => around.giveBack(this, words),
    );
  }

  get isBusy(): boolean {
    return this.#working > 0 || Boolean(this.session?.openPrompts.length);
  }

  /** Whether leaving it would leave something undone. */
  get isAtWork(): boolean {
    return this.isBusy || this.jobs.size > 0 || this.outbox.sending.length > 0;
  }

  /** Whether nothing would be lost with it. A session gets its title from its first prompt. */
  get isBlank(): boolean {
    return !this.record.title && !this.record.inWorktree && !this.isAtWork;
  }

  /** What of the editor would go with a prompt. */
  get context(): Context | undefined {
    return editorContext(this.session?.state.cwd ?? this.record.cwd, this.record.cwd);
  }

  /** Attaches to the session, resumes it or starts it. A failure becomes the `step`. */
  open(opening: Opening = {}): Promise<void> {
    return (this.#opening ??= this.#connect(opening).then(
      () => this.around.changed(this),
      (error: unknown) => {
        this.#drop();
        this.step = opening.attachOnly ? undefined : stepFor(error);
        this.around.changed(this);
      },
    ));
  }

  /** Returns the session, once it is open. */
  async ready(): Promise<Session> {
    const opening = this.#opening;
    await opening; // which may have been meant only to attach
    if (!(opening && this.step)) await this.open();
    if (!this.session) throw new Error(`${this.step?.title ?? "The chat is not open"}.`);
    return this.session;
  }

  /** Leaves the session, which goes on. */
  async leave(): Promise<void> {
    if (!this.session) this.asks.dismissAll(); // the opening may be waiting for trust
    await this.#opening;
    const { session } = this;
    this.#drop();
    await session?.detach().catch(() => {}); // the daemon may be gone
  }

  /** Attaches again after the link has broken. */
  relink(why: LurusError): void {
    if (!this.session) return;
    const isAgain = Date.now() - this.#lostAt < RELINK_MILLISECONDS;
    this.#lostAt = Date.now();
    this.#drop();
    if (isAgain) this.step = stepFor(why);
    else void this.open();
    this.around.changed(this);
  }

  /** Saves the user's typing where the chat works, since its commands see only the disk. */
  saveFiles(): Promise<void> {
    return this.around.buffers().saveAll(this.session?.state.worktree?.path);
  }

  async rename(title: string): Promise<void> {
    const session = await this.ready();
    await session.rename(title);
    this.record.title = session.state.title;
    this.around.changed(this);
  }

  add(entry: Entry): void {
    if ("sessionCostUsd" in entry) this.#cost = entry.sessionCostUsd ?? this.#cost;
    this.timeline.add(entry);
    this.around.changed(this);
  }

  report(error: unknown): void {
    const text = error instanceof Error ? error.message : String(error);
    this.add({ type: "note", level: "error", text });
  }

  /** Counts as busy while the work lasts, as in a compaction, which is no prompt. */
  async during<T>(work: Promise<T>): Promise<T> {
    this.#working++;
    this.around.changed(this);
    try {
      return await work;
    } finally {
      this.#working--;
      this.around.changed(this);
    }
  }

  /** Reads the history again. The caller itself reports the rewind or apply numbered `reported`. */
  async reload(reported?: number): Promise<void> {
    const session = await this.ready();
    await this.timeline.load(session.history(), this.#extras(session, reported));
    this.around.changed(this);
  }

  async #connect(opening: Opening): Promise<void> {
    const { record, around } = this;
    const { client } = around.daemon;
    const [timeline, isNew] = [new Timeline(), !record.sessionId && !opening.fork];
    const early: Event[] = [];
    let take: (event: Event) => void = (event) => early.push(event);
    this.step = undefined;
    if (isNew) {
      const { problem } = await client.request("status", { cwd: record.cwd });
      if (problem) throw new LurusError(problem); // before the user is asked for trust
    }
    const session = await client
      .openSession({
        cwd: record.cwd,
        resume: record.sessionId,
        ...(isNew && { ...record.choices, persist: false, worktree: record.inWorktree }),
        ...opening,
        ...this.asks.callbacks,
        keepAlive: true,
        onBuffer: around.buffers().onBuffer,
        tools: [problemsTool(() => this.session?.state.cwd ?? record.cwd)],
        ownEvents: true,
        onEvent: (event) => take(event),
      })
      .catch((error: LurusError) => {
        // lurus does not store a session that has had no prompt.
        const isGone = error.code === "session_not_found" && record.sessionId && !record.title;
        if (isGone && !opening.attachOnly) return undefined;
        throw error;
      });
    if (!session) {
      record.sessionId = undefined;
      return this.#connect(opening);
    }
    record.sessionId = session.id;
    record.inWorktree = Boolean(session.state.worktree);
    // What is drawn stays until its successor is whole.
    take = (event) => this.#take(event, session, timeline);
    this.#linked = session;
    early.forEach(take);
    await timeline.load(session.history(), this.#extras(session), 0).catch(async (error) => {
      await session.detach().catch(() => {});
      throw error;
    });
    if (this.#linked === session) [this.timeline, this.session] = [timeline, session];
  }

  #take(event: Event, session: Session, timeline: Timeline): void {
    if (session !== this.#linked) return;
    const hasOpenPrompts = session.openPrompts.length > 0;
    for (const each of this.outbox.follow(event, session)) timeline.take(each, hasOpenPrompts);
    this.#follow(event);
    this.record.title = session.state.title;
    if (event.type === "done") this.unseen = event.error ? "failed" : "finished";
    if (event.type === "system") this.#followSystem(event);
    this.around.changed(this);
  }

  #follow(event: Event): void {
    if (!this.record.inWorktree) this.around.activity.follow(this, event);
    if ("sessionCostUsd" in event) this.#cost = event.sessionCostUsd ?? this.#cost;
    if (event.type !== "system" || event.subtype !== "job") return;
    if (event.state === "running") this.jobs.add(event.job);
    else this.jobs.delete(event.job);
  }

  #followSystem(event: Extract<Event, { type: "system" }>): void {
    if (event.subtype === "settings_changed") {
      const { model, mode, effort, approvals } = event;
      this.record.choices = { settings: { model: model ?? undefined, mode, effort }, approvals };
    } else if (event.subtype === "rewound") {
      this.reload().catch((error) => this.report(error));
    } else if (event.subtype === "detached" && event.reason === "closed") {
      this.#drop();
      this.step = closedElsewhere();
    } else if (event.subtype === "detached") {
      this.relink(new LurusError({ code: "daemon_died", message: event.message, retryable: true }));
    }
  }

  /** Returns what the history lacks: what can be undone, and the jobs and cost as they are now. */
  async #extras(session: Session, reported?: number): Promise<Entry[]> {
    const address = { type: "system", subtype: "job", id: null, sessionId: session.id } as const;
    const undoable = await session.undoList();
    const jobs = (await session.jobs()).map((job) => ({ ...address, ...job }));
    for (const job of jobs) this.#follow(job);
    const others = undoable.filter(({ undoNumber }) => undoNumber !== reported);
    return [...reminders(others), ...jobs, { type: "cost", sessionCostUsd: this.#cost }];
  }

  #drop(): void {
    this.session = this.#linked = this.#opening = undefined;
    this.jobs.clear();
    this.around.activity.forget(this);
  }
}
