import type { Event } from "./protocol.js";

/**
 * The events that wait for one reader. Each is given once, so a loop that was left can go on. It
 * needs no limit, since the daemon limits what each turn and each command may send.
 */
export class Feed implements AsyncIterable<Event> {
  #unread: Event[] = [];
  #reading: Event[] = []; // reversed, since taking from the front of a long array is slow
  #waiting: (() => void)[] = [];
  #ending: { failure?: unknown } | undefined;

  get isOver(): boolean {
    return this.#ending !== undefined;
  }

  push(event: Event): void {
    if (this.isOver) return;
    this.#unread.push(event);
    this.#wake();
  }

  /** Ends the loop once it has read what is there, by throwing `failure` if that is given. */
  end(ending: { failure?: unknown } = {}): void {
    this.#ending ??= ending;
    this.#wake();
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Event> {
    for (;;) {
      if (this.#reading.length === 0) this.#reading = this.#unread.splice(0).reverse();
      const event = this.#reading.pop();
      if (event) yield event;
      else if (!this.#ending) await new Promise<void>((wake) => this.#waiting.push(wake));
      else if ("failure" in this.#ending) throw this.#ending.failure;
      else return;
    }
  }

  #wake(): void {
    for (const wake of this.#waiting.splice(0)) wake();
  }
}
