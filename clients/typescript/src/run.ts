import { Feed } from "./feed.js";
import type { Done, Event } from "./protocol.js";

/** A prompt's events, which end with its `done`. The prompt runs whether or not they are read. */
export interface Run extends AsyncIterable<Event> {
  /** Never rejects: a failure has the `status` `error`. */
  readonly done: Promise<Done>;
  /** Ends this prompt alone. If it is still queued, the model never sees it. */
  cancel(): Promise<void>;
}

export class PromptRun extends Feed implements Run {
  readonly done: Promise<Done>;
  #finish: (done: Done) => void = () => {};
  readonly #cancel: () => Promise<void>;

  constructor(cancel: () => Promise<void>) {
    super();
    this.#cancel = cancel;
    this.done = new Promise((resolve) => (this.#finish = resolve));
  }

  async cancel(): Promise<void> {
    try {
      await this.#cancel();
    } catch (error) {
      if (!this.isOver) throw error; // otherwise it had ended already
    }
  }

  override push(event: Event): void {
    super.push(event);
    if (event.type === "done") {
      this.end();
      this.#finish(event);
    }
  }
}
