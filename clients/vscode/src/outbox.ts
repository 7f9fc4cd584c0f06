import { LurusError, type Event, type Prompt, type Session, type UserMessage } from "lurus-client";
import type { Words } from "./messages";

type Attachments = NonNullable<Prompt["attachments"]>;

/** Sends a chat's messages in their order, and gives back each one that the model never gets. */
export class Outbox {
  /** The messages that the daemon has not taken yet. */
  readonly sending: Words[] = [];
  readonly #steers: Words[] = [];
  /** Our prompts that have not begun. The daemon tells only other clients what is in them. */
  readonly #unbegun = new Map<string, UserMessage>();
  #submitted: Pick<UserMessage, "text" | "attachments"> | undefined;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly session: () => Promise<Session>,
    private readonly beforePrompt: () => Promise<void>,
    private readonly giveBack: (words: Words) => void,
  ) {}

  /** Steers the running prompt, or else starts one, with `context` beside the words. */
  send(words: Words, context: Attachments): Promise<void> {
    return this.#inTurn(words, async (session) => {
      if (await this.#steer(session, words)) return;
      await this.beforePrompt();
      const [{ text }, attachments] = [words, [...words.images, ...context]];
      this.#submitted = { text, attachments: attachments.map(described) };
      await session.submit(text, { attachments });
    });
  }

  /** Steers the running prompt. With none, the words go back into the box. */
  steer(words: Words): Promise<void> {
    return this.#inTurn(words, async (session) => {
      if (!(await this.#steer(session, words))) this.giveBack(words);
    });
  }

  /** Returns what to show for an event, so that our prompts look like those of other clients. */
  follow(event: Event, session: Session): Event[] {
    const shown = [event];
    if (event.type === "accepted" && event.id && this.#submitted) {
      const { id, sessionId, promptNumber } = event;
      const address = { id, sessionId, promptNumber };
      this.#unbegun.set(id, { type: "user_message", ...address, ...this.#submitted, steer: false });
      shown[0] = { ...event, text: this.#submitted.text };
    } else if (event.type === "done") {
      const queued = this.#unbegun.get(event.id ?? "");
      if (queued) shown[0] = { ...event, promptNumber: queued.promptNumber };
      this.#unbegun.delete(event.id ?? "");
    } else if (event.type === "user_message" && event.steer) {
      this.#takeSteer(event.text);
    } else if (event.type === "system" && event.subtype === "notice") {
      const words = event.code === "steer_dropped" && this.#takeSteer(event.text);
      if (words) this.giveBack(words);
    }
    for (const [id, message] of this.#unbegun) {
      if (message.promptNumber !== session.openPrompts[0]?.promptNumber) continue;
      this.#unbegun.delete(id);
      shown.push(message);
    }
    return shown;
  }

  #inTurn(words: Words, deliver: (session: Session) => Promise<void>): Promise<void> {
    this.sending.push(words);
    const sent = this.#queue
      .then(async () => deliver(await this.session()))
      .catch((error: unknown) => {
        this.giveBack(words);
        throw error;
      })
      .finally(() => this.sending.splice(this.sending.indexOf(words), 1));
    this.#queue = sent.catch(() => {});
    return sent;
  }

  async #steer(session: Session, words: Words): Promise<boolean> {
    if (session.openPrompts.length === 0) return false;
    this.#steers.push(words); // it may be dropped before the request's result is read
    try {
      await session.steer(words.text, { attachments: words.images });
      return true;
    } catch (error) {
      this.#takeSteer(words.text);
      if (error instanceof LurusError && error.code === "not_running") return false;
      throw error;
    }
  }

  #takeSteer(text: string | undefined): Words | undefined {
    const index = this.#steers.findIndex((words) => words.text === text);
    return index < 0 ? undefined : this.#steers.splice(index, 1)[0];
  }
}

function described(
  attachment: Attachments[number],
): NonNullable<UserMessage["attachments"]>[number] {
  if (attachment.type === "image") return { type: "image", mediaType: attachment.mediaType };
  return attachment.type === "text" ? { type: "text", name: attachment.name } : attachment;
}
