// What is true of a chat only for now, as a fold of entries and the times at which they came.
import type { JobEntry, McpStatus, Notice, Progress, Retry, Todo } from "lurus-client";
import type { Entry } from "../../src/messages";

const LIVE_CHARACTERS = 20_000;
const STALL_SECONDS = 15;

type SystemEvent = Extract<Entry, { type: "system" }>;

/** What a running prompt waits for. A retry's `seconds` are still to go, and a stall's have passed. */
export type Activity =
  | { type: "working" }
  | { type: "progress"; progress: Progress }
  | { type: "retry"; retry: Retry; seconds: number; isExact: boolean }
  | { type: "stall"; seconds: number };

export class Status {
  /** Steering messages that the model has not seen yet. */
  readonly steers: string[] = [];
  /** Other clients' prompts that have not begun, by their numbers. */
  readonly queued = new Map<number, string>();
  /** The end of what each running command has printed. */
  readonly outputs = new Map<string, string>();
  readonly jobs = new Map<number, JobEntry>();
  /** They stay from their prompt until the next one begins. */
  notices: (Notice | McpStatus)[] = [];
  todos: Todo[] = [];
  context = { tokens: 0, window: 0 };
  cost = 0;
  #running: number | undefined;
  /** The calls that keep a model waiting. A subagent's own call does not: it has a model too. */
  readonly #tools = new Set<string>();
  readonly #outdated = new Set<Notice | McpStatus>();
  /** The notices that the transcript will repeat when their prompt ends. */
  readonly #repeated = new Set<Notice>();
  #progress: Progress | undefined;
  #retry: { retry: Retry; until: number; isExact: boolean } | undefined;
  #heardAt = 0;

  /** `now` is in milliseconds. Entries that are not `isLive` happened at some earlier time. */
  add(entries: Entry[], now: number, isLive = true): void {
    for (const entry of entries) {
      this.#measure(entry);
      if (entry.type === "system") this.#takeSystem(entry, now, isLive);
      else this.#take(entry, now);
    }
  }

  activity(now: number): Activity {
    if (this.#progress) return { type: "progress", progress: this.#progress };
    if (this.#retry && now < this.#retry.until + STALL_SECONDS * 1000) {
      const { retry, until, isExact } = this.#retry;
      const seconds = Math.max(0, Math.ceil((until - now) / 1000));
      return { type: "retry", retry, seconds, isExact };
    }
    const seconds = Math.floor((now - (this.#retry?.until ?? this.#heardAt)) / 1000);
    const awaitsModel = this.#running !== undefined && this.#tools.size === 0;
    return awaitsModel && seconds >= STALL_SECONDS
      ? { type: "stall", seconds }
      : { type: "working" };
  }

  #measure(entry: Entry): void {
    if ("sessionCostUsd" in entry) this.cost = entry.sessionCostUsd ?? this.cost;
    if ("parentToolUseId" in entry) return;
    if ("contextTokens" in entry && entry.contextWindow)
      this.context = { tokens: entry.contextTokens ?? 0, window: entry.contextWindow };
    if ("tokensAfter" in entry) this.context = { ...this.context, tokens: entry.tokensAfter };
  }

  #take(entry: Entry, now: number): void {
    switch (entry.type) {
      case "accepted":
        if (entry.text !== undefined) this.queued.set(entry.promptNumber, entry.text);
        return;
      case "user_message":
        if (entry.steer) this.#stopWaiting(entry.text);
        else this.#begin(entry.promptNumber);
        return this.#hear(now);
      case "assistant":
        return this.#hear(now, entry.parentToolUseId);
      case "tool_input":
        if (entry.kind !== "agent") this.#tools.add(entry.toolUseId);
        return this.#hear(now, entry.parentToolUseId);
      case "tool_output": {
        const text = (this.outputs.get(entry.toolUseId) ?? "") + entry.text;
        return void this.outputs.set(entry.toolUseId, text.slice(-LIVE_CHARACTERS));
      }
      case "tool_use_end":
        this.#tools.delete(entry.toolUseId);
        this.outputs.delete(entry.toolUseId);
        return this.#hear(now, entry.toolUseId);
      case "done":
        if (entry.promptNumber !== undefined) this.queued.delete(entry.promptNumber);
        if ((entry.promptNumber ?? this.#running) === this.#running) this.#end();
    }
  }

  #takeSystem(event: SystemEvent, now: number, isLive: boolean): void {
    switch (event.subtype) {
      case "steer_queued":
        return void this.steers.push(event.text);
      case "notice":
        if (event.code === "model_silent") return; // `activity` says that for as long as it is true
        if (event.code === "steer_dropped") this.#stopWaiting(event.text ?? "");
        if (event.code === "steer_dropped" || event.certainty) this.#repeated.add(event);
        return void this.notices.push(event);
      case "retry":
        this.#progress = undefined;
        this.#retry = { retry: event, until: now + event.delaySeconds * 1000, isExact: isLive };
        return;
      case "progress":
        this.#hear(now);
        if (event.completed !== event.total) this.#progress = event;
        return;
      case "turn_complete":
        // The prompt went on, so a hook dropped that steer, and only the notice has its reason.
        for (const notice of this.#repeated) if (!notice.certainty) this.#repeated.delete(notice);
        return this.#hear(now, event.parentToolUseId);
      case "compacted":
        return this.#hear(now, event.parentToolUseId);
      case "todos":
        if (!event.parentToolUseId) this.todos = event.todos;
        return;
      case "job":
        if (event.state === "running") this.jobs.set(event.job, event);
        else this.jobs.delete(event.job);
        return;
      case "mcp_status":
        this.notices = this.notices.filter(
          (old) => !("server" in old && old.server === event.server),
        );
        if (event.state === "failed") this.notices.push(event);
    }
  }

  /** Notes a sign of life from the main agent, or from the subagent of that call. */
  #hear(now: number, agent?: string): void {
    this.#heardAt = now;
    this.#progress = undefined;
    if (agent === undefined || agent === this.#retry?.retry.parentToolUseId)
      this.#retry = undefined;
  }

  #begin(promptNumber: number): void {
    this.#running = promptNumber;
    this.queued.delete(promptNumber);
    this.#removeNotices(this.#outdated);
  }

  #end(): void {
    this.#running = this.#retry = this.#progress = undefined;
    this.steers.length = 0;
    this.#tools.clear();
    this.outputs.clear();
    this.#removeNotices(this.#repeated);
    for (const notice of this.notices) this.#outdated.add(notice);
  }

  #removeNotices(notices: Set<Notice | McpStatus>): void {
    this.notices = this.notices.filter((notice) => !notices.has(notice));
    notices.clear();
  }

  #stopWaiting(text: string): void {
    const index = this.steers.indexOf(text);
    if (index >= 0) this.steers.splice(index, 1);
  }
}

/** Writes a span of time as a clock would, once it is over a minute: `45 s`, `4:05`, `1:00:00`. */
export function duration(seconds: number): string {
  if (seconds < 60) return `${seconds} s`;
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const padded = (count: number) => String(count).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(seconds % 60)}`;
}
