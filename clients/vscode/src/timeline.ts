import type { Event } from "lurus-client";
import type { Entry } from "./messages";

/** What a chat shows: its history, and the events that have come since that was read. */
export class Timeline {
  /** Only grows. Whatever else changes makes a new list, which the view then draws afresh. */
  entries: Entry[] = [];
  /** Where the oldest open prompt begins, from which on the history is not to be trusted. */
  #liveAt: number | undefined;

  add(entry: Entry): void {
    this.entries.push(entry);
  }

  take(event: Event, hasOpenPrompts: boolean): void {
    if (!hasOpenPrompts) this.#liveAt = undefined;
    else this.#liveAt ??= this.entries.length;
    this.add(event);
  }

  /**
   * Puts the history in place of all before `from`, and `extras` after it. By default that is all
   * but the open prompts. Events go on arriving while both are read.
   */
  async load(
    history: Promise<Event[]>,
    extras: Promise<Entry[]>,
    from = this.#liveAt ?? this.entries.length,
  ): Promise<void> {
    const before = this.entries;
    const [past, more] = await Promise.all([history, extras]);
    if (this.entries !== before) return this.load(history, extras);
    const live = before.slice(from);
    const liveFrom = live.find((entry) => entry.type === "accepted")?.promptNumber ?? Infinity;
    const end = past.findIndex((each) => each.type === "accepted" && each.promptNumber >= liveFrom);
    this.entries = [...(end < 0 ? past : past.slice(0, end)), ...more, ...live];
    if (this.#liveAt !== undefined) this.#liveAt += this.entries.length - before.length;
  }
}
