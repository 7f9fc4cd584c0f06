import { randomUUID } from "node:crypto";
import type { ApprovalAnswer, Callbacks } from "lurus-client";
import type { Diffs } from "./diffs";
import { saveAll } from "./editor";
import type { Ask } from "./messages";
import type { View } from "./view";

type Reply = ApprovalAnswer | string | undefined;

/** The approvals and questions that wait for the user. */
export class Asks {
  readonly #open = new Map<string, { ask: Ask; reply: (reply: Reply) => void }>();

  constructor(
    private readonly view: View,
    private readonly diffs: Diffs,
  ) {}

  get all(): Ask[] {
    return [...this.#open.values()].map(({ ask }) => ask);
  }

  readonly callbacks: Callbacks = {
    onQuestion: (request, { signal }) => this.#wait<string>(request, signal),
    onApproval: async (request, { signal, edit }) => {
      // Each daemon counts its requests from one, and VS Code caches a document by its address.
      const ask = { ...request, requestId: randomUUID() };
      const withdraw = edit && this.diffs.propose(ask.requestId, edit);
      const answer = await this.#wait<ApprovalAnswer>(ask, signal).finally(withdraw);
      const isAllowed = typeof answer === "string" && answer !== "deny";
      if (isAllowed && request.tool === "Bash") await saveAll(); // a command sees only the disk
      return answer;
    },
  };

  reply(requestId: string, reply: Reply): void {
    this.#open.get(requestId)?.reply(reply);
  }

  /** Takes typed words as the answer to a question, or as what to do in place of a call. */
  replyInWords(text: string): boolean {
    const [ask] = this.all;
    if (ask)
      this.reply(
        ask.requestId,
        ask.type === "question_request" ? text : { decision: "deny", message: text },
      );
    return ask !== undefined;
  }

  dismissAll(): void {
    for (const { requestId } of this.all) this.reply(requestId, undefined);
  }

  async #wait<T extends Reply>(ask: Ask, signal: AbortSignal): Promise<T | undefined> {
    const replied = new Promise<Reply>((reply) => {
      this.#open.set(ask.requestId, { ask, reply });
      signal.addEventListener("abort", () => reply(undefined));
    });
    this.view.refresh();
    if (this.#open.size === 1) void this.view.callUser();
    const reply = await replied;
    this.#open.delete(ask.requestId);
    this.view.refresh();
    return reply as T | undefined;
  }
}
