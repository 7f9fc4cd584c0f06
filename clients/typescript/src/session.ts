import { Responder, type Callbacks } from "./callbacks.js";
import type { Connection, Fields } from "./connection.js";
import { failure, LurusError } from "./errors.js";
import { paged } from "./pages.js";
import { OpenPrompts, type OpenPrompt } from "./prompts.js";
import type * as wire from "./protocol.js";
import { PromptRun, type Run } from "./run.js";
import { declarations, type Tool } from "./tools.js";

export interface SessionOptions
  extends Omit<Fields<"session_start">, "tools" | "canAnswer" | "buffers">,
    Callbacks {
  tools?: readonly Tool[];
  /** Gets the events of no prompt of yours: notices, jobs, and other clients' prompts. */
  onEvent?: (event: wire.Event) => void;
  /** Gives `onEvent` those of your own prompts too, so that it has all events in their order. */
  ownEvents?: boolean;
}

type PromptOptions = Omit<Fields<"prompt">, "text" | "sessionId">;

/** One conversation, such as a tab. `Client.openSession` makes it. */
export class Session {
  readonly #connection: Connection;
  readonly #open: Map<string, Session>;
  readonly #responder: Responder;
  readonly #options: SessionOptions;
  readonly #report: (error: unknown) => void;
  readonly #prompts = new OpenPrompts();
  #state: wire.Init | wire.SettingsChanged | undefined;
  #liveFrom: number | undefined;

  /** @internal */
  constructor(
    connection: Connection,
    open: Map<string, Session>,
    options: SessionOptions,
    report: (error: unknown) => void,
  ) {
    this.#connection = connection;
    this.#open = open;
    this.#options = options;
    this.#report = report;
    this.#responder = new Responder(connection, options, {
      report,
      onUnanswered: (error) => this.#prompts.failFollowers(error),
    });
  }

  /** Keep it to `resume` the session after a reload. */
  get id(): string {
    return this.state.sessionId as string;
  }

  /** The latest title, settings, folder, tools and sandbox. */
  get state(): wire.Init | wire.SettingsChanged {
    return this.#state as wire.Init; // nobody has the session before its `system/init`
  }

  /**
   * Of a kept session: the first prompt whose events you have all been sent, since you attached or
   * another client rewound. `history({ before: liveFrom })` gives the rest.
   */
  get liveFrom(): number | undefined {
    return this.#current.#liveFrom;
  }

  /** The running prompt and then the queued ones, whichever client sent them. */
  get openPrompts(): OpenPrompt[] {
    return this.#current.#prompts.list();
  }

  /** The texts of the prompts that wait for their turn, in order. */
  get queued(): string[] {
    return this.openPrompts.slice(1).map(({ text }) => text);
  }

  /** Starts at once, or queues behind the session's other prompts. */
  prompt(text: string, options: PromptOptions = {}): Run {
    if (this.#current !== this) return this.#current.prompt(text, options);
    const sessionId = this.id;
    const run = new PromptRun(async () => {
      await this.#connection.request("cancel", { sessionId, promptId });
    });
    const promptId = this.#connection.send("prompt", { ...options, text, sessionId }, (message) => {
      const event = message as wire.Event; // a prompt has no result
      if (this.#options.ownEvents) this.take(event);
      else this.#follow(event);
      run.push(event);
    });
    if (!run.isOver) this.#prompts.add(promptId, text);
    return run;
  }

  /** Sends a prompt, and gives its number as soon as it is stored. Rejects if it is refused. */
  async submit(text: string, options: PromptOptions = {}): Promise<number> {
    const run = this.prompt(text, options);
    for await (const event of run) if (event.type === "accepted") return event.promptNumber;
    const { error } = await run.done;
    throw new LurusError(error ?? failure("interrupted", "The prompt was cancelled."));
  }

  /**
   * The events so far of the open prompts and then all live ones, until no prompt is open. With
   * `history`, those of the earlier prompts come first. Throws if you lose the session.
   */
  async *follow({ history = false } = {}): AsyncGenerator<wire.Event, void> {
    if (this.#current !== this) return yield* this.#current.follow({ history });
    const feed = this.#prompts.follow();
    for (const failure of this.#responder.failures) feed.end({ failure });
    try {
      if (history) {
        const early = [];
        let before;
        for await (const event of feed) {
          early.push(event);
          if (event.type === "accepted" && (before = event.promptNumber)) break;
        }
        yield* await this.history({ before });
        yield* early;
      }
      yield* feed;
    } finally {
      this.#prompts.unfollow(feed);
    }
  }

  /**
   * Waits until no prompt is open, and gives the last one's `done`, even if it ended before you
   * attached. Undefined if there has been none. Rejects if you lose the session.
   */
  async wait(): Promise<wire.Done | undefined> {
    let last;
    for await (const event of this.follow()) if (event.type === "done") last = event;
    if (last) return last;
    const dones = (await this.history()).filter((event) => event.type === "done");
    // We may only now have heard of another client's prompt.
    return this.openPrompts.length > 0 ? this.wait() : dones.at(-1);
  }

  /** Adds a message to the running prompt. */
  async steer(
    text: string,
    options: Pick<Fields<"steer">, "attachments" | "literal"> = {},
  ): Promise<void> {
    await this.#connection.request("steer", { ...options, sessionId: this.id, text });
  }

  /** Ends the prompt with that number, or else all running and queued ones, of any client. */
  async cancel(promptNumber?: number): Promise<void> {
    const which = promptNumber === undefined ? {} : { promptNumber };
    await this.#connection.request("cancel", { sessionId: this.id, ...which });
  }

  /** For later prompts. With `persist`, they also become the user's defaults. */
  async updateSettings(settings: wire.SettingsChange, { persist = false } = {}): Promise<void> {
    await this.#connection.request("settings_update", { sessionId: this.id, settings, persist });
  }

  async updateTools(tools: readonly Tool[]): Promise<void> {
    if (this.#current !== this) return this.#current.updateTools(tools);
    const [earlier, fields] = [this.#responder.tools, { tools: declarations(tools) }];
    this.#responder.tools = [...tools, ...earlier]; // a waiting call may come with the result
    try {
      await this.#connection.request("tools_update", { ...fields, sessionId: this.id });
      this.#responder.tools = tools;
    } catch (error) {
      this.#responder.tools = earlier;
      throw error;
    }
  }

  /** What a prompt, or else the whole session, did to files. */
  diff(promptNumber?: number): Promise<wire.DiffReport> {
    const which = promptNumber === undefined ? {} : { promptNumber };
    return this.#connection.request("diff", { sessionId: this.id, ...which });
  }

  /** A changed file's whole texts, before and after a prompt or else the whole session. */
  diffFile(path: string, promptNumber?: number): Promise<wire.FileTexts> {
    const which = promptNumber === undefined ? {} : { promptNumber };
    return this.#connection.request("diff_file", { sessionId: this.id, path, ...which });
  }

  /** What fills the model's window, in labelled parts. */
  context(): Promise<wire.ContextReport> {
    return this.#connection.request("context", { sessionId: this.id });
  }

  /** Replaces the history by a summary. */
  compact(options: Omit<Fields<"compact">, "sessionId"> = {}): Promise<wire.CompactReport> {
    return this.#connection.request("compact", { ...options, sessionId: this.id });
  }

  /** Returns the conversation and the files to before `promptNumber`, or `undo`es that. */
  rewind(options: Omit<Fields<"rewind">, "sessionId">): Promise<wire.Rewound> {
    return this.#connection.request("rewind", { ...options, sessionId: this.id });
  }

  /** Takes back the rewind, apply or undo with that number, or else the last that stands. */
  undoRewind(
    undoNumber?: number,
    options: Pick<Fields<"rewind">, "dryRun" | "force"> = {},
  ): Promise<wire.Rewound> {
    const which = undoNumber === undefined ? {} : { undoNumber };
    return this.rewind({ ...options, ...which, undo: true });
  }

  /** Merges the worktree's changes into the checkout, whole or not at all. */
  apply(): Promise<wire.Applied> {
    return this.#connection.request("session_apply", { sessionId: this.id });
  }

  /** What `undoRewind` can take back, oldest first. */
  async undoList(): Promise<wire.UndoEntry[]> {
    return (await this.#connection.request("undo_list", { sessionId: this.id })).entries;
  }

  /** Reports that the user has just saved or deleted a file, which no prompt then claims. */
  async userSaved(path: string): Promise<void> {
    await this.#connection.request("user_saved", { sessionId: this.id, path });
  }

  /** Its running background jobs, and the latest that have ended. */
  async jobs(): Promise<wire.JobEntry[]> {
    return (await this.#connection.request("job_list", { sessionId: this.id })).jobs;
  }

  async stopJob(job: number): Promise<void> {
    await this.#connection.request("job_stop", { sessionId: this.id, job });
  }

  /** Types to a job's terminal, and gives its screen. With no text, it only looks. */
  async typeToJob(job: number, text = ""): Promise<string> {
    return (await this.#connection.request("job_input", { sessionId: this.id, job, text })).screen;
  }

  async rename(title: string): Promise<void> {
    const renamed = await this.#connection.request("session_rename", { sessionId: this.id, title });
    this.#state = { ...this.state, title: renamed.title };
  }

  /** Counts a folder as the project too. The session must be idle. */
  async addDir(path: string): Promise<void> {
    await this.#connection.request("dir_add", { sessionId: this.id, path });
  }

  /** The rules in force, after any change. */
  async permissions(
    change: Omit<Fields<"permissions">, "sessionId"> = {},
  ): Promise<wire.RuleEntry[]> {
    return (await this.#connection.request("permissions", { ...change, sessionId: this.id })).rules;
  }

  /** The commands that a prompt may start with, as `/name arguments`. */
  async commands(): Promise<wire.CommandEntry[]> {
    return (await this.#connection.request("commands", { sessionId: this.id })).commands;
  }

  /** The events of its prompts so far, or of those `before` a number, to draw it again. */
  history({ before }: { before?: number | undefined } = {}): Promise<wire.Event[]> {
    const which = before === undefined ? {} : { before };
    return paged(this.#connection, "session_history", { sessionId: this.id, ...which });
  }

  /** Leaves a kept session, which goes on. Your open prompts end for you with `detached`. */
  async detach(): Promise<void> {
    await this.#connection.request("session_detach", { sessionId: this.id });
  }

  /** Cancels its prompts, and ends a kept session for all its clients. It stays on disk. */
  async close(): Promise<void> {
    await this.#connection.request("session_close", { sessionId: this.id });
  }

  /** @internal */
  async start(): Promise<void> {
    const { onEvent: _, ownEvents: __, ...options } = this.#options;
    const { onApproval, onBuffer, onQuestion, tools = [], ...fields } = options;
    this.#responder.tools = tools;
    const request = {
      unattended: onApproval === undefined,
      ...fields,
      tools: declarations(tools),
      canAnswer: onQuestion !== undefined,
      buffers: onBuffer !== undefined,
    };
    try {
      await this.#connection.request("session_start", request, (event) => this.take(event));
    } catch (error) {
      this.leave(error as LurusError);
      throw error;
    }
    setImmediate(() => this.#responder.begin());
  }

  /** @internal */
  leave(why: wire.Failure): void {
    if (this.#state && this.#open.get(this.id) === this) this.#open.delete(this.id);
    this.#responder.withdraw(() => true);
    this.#prompts.leave(new LurusError(why));
  }

  /** @internal */
  take(event: wire.Event): void {
    this.#follow(event);
    try {
      this.#options.onEvent?.(event);
    } catch (error) {
      this.#report(error);
    }
  }

  /** Once its session has been left and opened again, this object stands for the new one. */
  get #current(): Session {
    return this.#open.get(this.id) ?? this;
  }

  #follow(event: wire.Event): void {
    if (
      event.type === "system" &&
      (event.subtype === "init" || event.subtype === "settings_changed")
    ) {
      this.#state = event;
      this.#open.set(this.id, this);
    } else if (event.type === "accepted" && event.title !== undefined) {
      this.#state = { ...this.state, title: event.title };
    }
    if ("liveFrom" in event) this.#liveFrom = event.liveFrom;
    this.#prompts.take(event);
    this.#responder.take(event, this.#state);
    if (event.type === "system" && event.subtype === "detached") {
      this.leave(failure(event.reason === "died" ? "daemon_died" : "detached", event.message));
    }
  }
}
