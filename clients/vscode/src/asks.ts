import type { ApprovalAnswer, Callbacks } from "lurus-client";
import type { Diffs } from "./diffs";
import type { Ask } from "./messages";

/** Longer than any double click, whose second half would answer a request that nobody has seen. */
const ARMING_MILLISECONDS = 700;

type Reply = ApprovalAnswer | string | undefined;

/** The approvals and questions of one chat that wait for the user. */
export class Asks {
  readonly #open = new Map<string, { ask: Ask; reply: (reply: Reply) => void }>();
  #first: string | undefined;
  #armed: string | undefined;

  constructor(
    private readonly diffs: Diffs,
    private readonly beforeCommand: () => Promise<void>,
    private readonly onChange: (isNew: boolean) => void,
  ) {}

  get all(): Ask[] {
    return [...this.#open.values()].map(({ ask }) => ask);
  }

  /** Whether the first request has been there for long enough to be allowed. */
  get isArmed(): boolean {
    return this.#armed === this.#first;
  }

  readonly callbacks: Callbacks = {
    onQuestion: (request, { signal }) => this.#wait<string>(request, signal),
    onApproval: async (request, { signal, edit }) => {
      const withdraw = edit && this.diffs.propose(request.requestId, edit);
      const answer = await this.#wait<ApprovalAnswer>(request, signal).finally(withdraw);
      const isAllowed = typeof answer === "object" && answer.decision.startsWith("allow");
      if (isAllowed && request.kind === "command") await this.beforeCommand();
      return answer;
    },
  };

  has(requestId: string): boolean {
    return this.#open.has(requestId);
  }

  mayAllow(requestId: string): boolean {
    return requestId === this.#armed;
  }

  reply(requestId: string, reply: Reply): void {
    this.#open.get(requestId)?.reply(reply);
  }

  /** Refuses what a session asks before it opens, such as trust. */
  dismissAll(): void {
    for (const { requestId } of this.all) this.reply(requestId, undefined);
  }

  async #wait<T extends Reply>(ask: Ask, signal: AbortSignal): Promise<T | undefined> {
    const replied = new Promise<Reply>((reply) => {
      this.#open.set(ask.requestId, { ask, reply });
      signal.addEventListener("abort", () => reply(undefined));
    });
    this.#changed(this.#open.size === 1);
    const reply = await replied;
    this.#open.delete(ask.requestId);
    this.#changed(false);
    return reply as T | undefined;
  }

  #changed(isNew: boolean): void {
    const [first] = this.#open.keys();
    if (first !== this.#first) {
      [this.#first, this.#armed] = [first, undefined];
      setTimeout(() => {
        if (this.#first !== first) return;
        this.#armed = first;
        this.onChange(false);
      }, ARMING_MILLISECONDS);
    }
    this.onChange(isNew);
  }
}
