import type { Done, Event } from "./protocol.js";

/** A prompt's events, which end with its `done`. The prompt runs whether or not they are read. */
export interface Run extends AsyncIterable<Event> {
  /** Never rejects: a failure has the `status` `error`. */
  readonly done: Promise<Done>;
  /** Ends this prompt alone. If it is still queued, the model never sees it. */
  cancel(): Promise<void>;
}

export class PromptRun implements Run {
  readonly done: Promise<Done>;
  #finish: (done: Done) => void = () => {};
  #finished = false;
  #unread: Event[] = [];
  #reading: Event[] = []; // reversed, since taking from the front of a long array is slow
  #waiting: (() => void)[] = [];
  readonly #cancel: () => Promise<void>;

  constructor(cancel: () => Promise<void>) {
    this.#cancel = cancel;
    this.done = new Promise((resolve) => (this.#finish = resolve));
  }

  async cancel(): Promise<void> {
    try {
      await this.#cancel();
    } catch (error) {
      if (!this.#finished) throw error; // otherwise it had ended already
    }
  }

  push(event: Event): void {
    this.#unread.push(event);
    if (event.type === "done") {
      this.#finished = true;
      this.#finish(event);
    }
    for (const wake of this.#waiting.splice(0)) wake();
  }

  /** Each event is given once, so a loop that was left can be taken up again. */
  async *[Symbol.asyncIterator](): AsyncIterator<Event> {
    for (;;) {
      if (this.#reading.length === 0) this.#reading = this.#unread.splice(0).reverse();
      const event = this.#reading.pop();
      if (event) yield event;
      else if (this.#finished) return;
      else await new Promise<void>((wake) => this.#waiting.push(wake));
    }
  }
}
