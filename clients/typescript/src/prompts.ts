import { LurusError } from "./errors.js";
import { Feed } from "./feed.js";
import type { Event } from "./protocol.js";

/** A prompt that is running or queued. It has no number until the daemon has accepted it. */
export interface OpenPrompt {
  promptNumber: number | undefined;
  text: string;
}

interface Entry extends OpenPrompt {
  /** What a follower who comes later is given. */
  events: Event[];
}

/** One session's open prompts, whichever client sent them, and the feeds that follow them. */
export class OpenPrompts {
  readonly #entries = new Map<string | number, Entry>(); // ours by id, others' by number
  readonly #followers = new Set<Feed>();
  #left: LurusError | undefined;

  list(): OpenPrompt[] {
    return this.#inOrder().map(({ promptNumber, text }) => ({ promptNumber, text }));
  }

  add(key: string | number, text: string): void {
    this.#entries.set(key, { promptNumber: undefined, text, events: [] });
  }

  take(event: Event): void {
    if (event.type === "ready") return;
    const key = event.id ?? event.promptNumber ?? "";
    if (event.type === "error" && key === "") return; // of a signal that came too late
    if (event.type === "accepted" && event.id === null) this.add(key, event.text ?? "");
    const entry = this.#entries.get(key);
    if (entry && event.type === "accepted") entry.promptNumber = event.promptNumber;
    if (entry) remember(entry.events, event);
    if (event.type === "error" && (event.code === "detached" || event.code === "daemon_died")) {
      // The `done` that follows is for us alone, and does not say how the prompt ended.
      if (entry) this.failFollowers(new LurusError(event));
    }
    for (const feed of this.#followers) feed.push(event);
    if (event.type === "done" && this.#entries.delete(key) && this.#entries.size === 0) {
      for (const feed of this.#followers) feed.end();
    }
  }

  follow(): Feed {
    const feed = new Feed();
    for (const { events } of this.#inOrder()) for (const event of events) feed.push(event);
    if (this.#left) feed.end({ failure: this.#left });
    if (this.#entries.size === 0) feed.end();
    this.#followers.add(feed);
    return feed;
  }

  unfollow(feed: Feed): void {
    this.#followers.delete(feed);
  }

  failFollowers(failure: unknown): void {
    for (const feed of this.#followers) feed.end({ failure });
  }

  /** Nothing more will be heard of the session. */
  leave(why: LurusError): void {
    this.#left ??= why;
    this.#entries.clear();
    this.failFollowers(this.#left);
  }

  #inOrder(): Entry[] {
    const place = ({ promptNumber }: Entry) => promptNumber ?? Number.MAX_SAFE_INTEGER;
    return [...this.#entries.values()].sort((one, other) => place(one) - place(other));
  }
}

/** Keeps an event in as little memory as its text takes, and no live output. */
function remember(events: Event[], event: Event): void {
  const last = events.at(-1);
  if (
    event.type === "assistant" &&
    last?.type === "assistant" &&
    last.subtype === event.subtype &&
    last.parentToolUseId === event.parentToolUseId
  ) {
    events[events.length - 1] = { ...last, text: last.text + event.text };
  } else if (event.type !== "tool_output") {
    events.push(event);
  }
}
