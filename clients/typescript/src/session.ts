import { Responder, type Callbacks, type Tool } from "./callbacks.js";
import type { Connection, Fields } from "./connection.js";
import { paged } from "./pages.js";
import type * as wire from "./protocol.js";
import { PromptRun, type Run } from "./run.js";

export interface SessionOptions
  extends Omit<Fields<"session_start">, "tools" | "canAnswer" | "buffers">,
    Callbacks {
  tools?: readonly Tool[];
  /** Gets the session's events that belong to no prompt, such as notices and MCP status. */
  onEvent?: (event: wire.Event) => void;
}

/** One conversation, such as a tab. `Client.openSession` makes it. */
export class Session {
  readonly #connection: Connection;
  readonly #open: Map<string, Session>;
  readonly #responder: Responder;
  readonly #options: SessionOptions;
  readonly #report: (error: unknown) => void;
  #state: wire.Init | wire.SettingsChanged | undefined;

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
    this.#responder = new Responder(connection, options, report);
  }

  /** Keep it to `resume` the session after a reload. */
  get id(): string {
    return this.state.sessionId as string;
  }

  /** The latest title, settings, folder, tools and sandbox. */
  get state(): wire.Init | wire.SettingsChanged {
    return this.#state as wire.Init; // nobody has the session before its `system/init`
  }

  /** Starts at once, or queues behind the session's other prompts. */
  prompt(text: string, options: Omit<Fields<"prompt">, "text" | "sessionId"> = {}): Run {
    const sessionId = this.id;
    const run = new PromptRun(async () => {
      await this.#connection.request("cancel", { sessionId, promptId });
    });
    const promptId = this.#connection.send("prompt", { ...options, text, sessionId }, (message) => {
      const event = message as wire.Event; // a prompt has no result
      this.#follow(event);
      run.push(event);
    });
    return run;
  }

  /** Adds a message to the running prompt. */
  async steer(text: string): Promise<void> {
    await this.#connection.request("steer", { sessionId: this.id, text });
  }

  /** Ends the running and queued prompts. */
  async cancel(): Promise<void> {
    await this.#connection.request("cancel", { sessionId: this.id });
  }

  /** For later prompts. With `persist`, they also become the user's defaults. */
  async updateSettings(settings: wire.SettingsChange, { persist = false } = {}): Promise<void> {
    await this.#connection.request("settings_update", { sessionId: this.id, settings, persist });
  }

  async updateTools(tools: readonly Tool[]): Promise<void> {
    await this.#connection.request("tools_update", { sessionId: this.id, tools: specs(tools) });
    this.#responder.tools = tools;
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

  /** Replaces the history by a summary. */
  compact(options: Omit<Fields<"compact">, "sessionId"> = {}): Promise<wire.CompactReport> {
    return this.#connection.request("compact", { ...options, sessionId: this.id });
  }

  /** Returns the conversation and the files to before `promptNumber`, or `undo`es that. */
  rewind(options: Omit<Fields<"rewind">, "sessionId">): Promise<wire.Rewound> {
    return this.#connection.request("rewind", { ...options, sessionId: this.id });
  }

  /** Its running background jobs, and the latest that have ended. */
  async jobs(): Promise<wire.JobEntry[]> {
    return (await this.#connection.request("job_list", { sessionId: this.id })).jobs;
  }

  async stopJob(job: number): Promise<void> {
    await this.#connection.request("job_stop", { sessionId: this.id, job });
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

  /** The events of its prompts so far, to draw it again. */
  history(): Promise<wire.Event[]> {
    return paged(this.#connection, "session_history", { sessionId: this.id });
  }

  /** Cancels its prompts. It stays on disk. */
  async close(): Promise<void> {
    await this.#connection.request("session_close", { sessionId: this.id });
    this.#open.delete(this.id);
  }

  /** @internal */
  async start(): Promise<void> {
    const { onApproval, onBuffer, onEvent: _, onQuestion, tools = [], ...fields } = this.#options;
    this.#responder.tools = tools;
    const request = {
      unattended: onApproval === undefined,
      ...fields,
      tools: specs(tools),
      canAnswer: onQuestion !== undefined,
      buffers: onBuffer !== undefined,
    };
    try {
      await this.#connection.request("session_start", request, (event) => this.take(event));
    } finally {
      this.#responder.withdraw(() => true);
    }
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
    this.#responder.take(event, this.#state?.mode);
  }
}

function specs(tools: readonly Tool[]): wire.ClientTool[] {
  return tools.map(({ name, description, inputSchema, readOnly = false }) => ({
    name,
    description,
    inputSchema,
    readOnly,
  }));
}
