import type { Connection, Fields } from "./connection.js";
import { LurusError } from "./errors.js";
import type * as wire from "./protocol.js";
import { callTool, type Awaitable, type Tool } from "./tools.js";

/** A decision, alone or with a message for the model or an edited input. */
export type ApprovalAnswer =
  | wire.ApprovalResponse["decision"]
  | Omit<Fields<"approval_response">, "requestId">;

export interface ApprovalContext {
  /** Aborts when no answer is wanted any more: close the dialogue. */
  signal: AbortSignal;
  /** An edit's whole texts, for a diff view. `before` is null for a new file. */
  edit: { path: string; before: string | null; after: string } | undefined;
}

/**
 * They also serve the prompts of a kept session's other clients. There, unless the session is
 * `unattended`, an approval or question that gets no answer stays open for those clients.
 */
export interface Callbacks {
  /** Undefined, as from a dismissed dialogue, denies. Without this, we answer as unattended. */
  onApproval?: (
    request: wire.ApprovalRequest,
    context: ApprovalContext,
  ) => Awaitable<ApprovalAnswer | undefined>;
  /** Lets the model ask questions. Undefined leaves the decision to it. */
  onQuestion?: (
    request: wire.QuestionRequest,
    context: { signal: AbortSignal },
  ) => Awaitable<string | undefined>;
  /**
   * Makes the file tools respect unsaved text. If `request.save` is set, save the file first.
   * Return its whole text if it is (still) unsaved, and else undefined.
   */
  onBuffer?: (
    request: wire.BufferRequest,
    context: { signal: AbortSignal },
  ) => Awaitable<string | undefined>;
}

interface Owner {
  /** Gets what a callback throws. */
  report(error: unknown): void;
  /** Gets it too if the request stays open, since it is not ours to refuse. */
  onUnanswered(error: unknown): void;
}

type State = wire.Init | wire.SettingsChanged;
type Mode = wire.Settings["mode"];
type Asking =
  | wire.ApprovalRequest
  | wire.QuestionRequest
  | wire.ClientToolRequest
  | wire.BufferRequest;

/** Answers what the daemon asks of one session. */
export class Responder {
  tools: readonly Tool[] = [];
  readonly #connection: Connection;
  readonly #callbacks: Callbacks;
  readonly #owner: Owner;
  readonly #open = new Map<Asking, AbortController>();
  readonly #failures = new Map<Asking, unknown>();
  #early: (() => void)[] | undefined = [];

  constructor(connection: Connection, callbacks: Callbacks, owner: Owner) {
    this.#connection = connection;
    this.#callbacks = callbacks;
    this.#owner = owner;
  }

  /** What callbacks threw at the requests that are open for that reason. */
  get failures(): unknown[] {
    return [...this.#failures.values()];
  }

  /** Serves what the session was asking when we attached, now that our caller has the session. */
  begin(): void {
    for (const answer of this.#early?.splice(0) ?? []) answer();
    this.#early = undefined;
  }

  take(event: wire.Event, state: State | undefined): void {
    switch (event.type) {
      case "approval_request":
      case "question_request":
      case "client_tool_request":
      case "buffer_request": {
        const controller = new AbortController();
        this.#open.set(event, controller);
        const answer = () => void this.#answer(event, state, controller.signal);
        if (this.#early && event.id === null && state?.keepAlive) this.#early.push(answer);
        else answer();
        break;
      }
      case "approval_resolved":
      case "question_resolved":
        this.withdraw((request) => request.requestId === event.requestId);
        break;
      case "tool_use_end":
        this.withdraw((request) => request.toolUseId === event.toolUseId);
        break;
      case "done":
        this.withdraw((each) => each.id === event.id && each.promptNumber === event.promptNumber);
    }
  }

  withdraw(isVoid: (request: Asking) => boolean): void {
    for (const [request, controller] of this.#open) {
      if (isVoid(request)) {
        this.#open.delete(request);
        this.#failures.delete(request);
        controller.abort();
      }
    }
  }

  async #answer(request: Asking, state: State | undefined, signal: AbortSignal): Promise<void> {
    const mayDefault = isOursToDefault(request, state);
    try {
      signal.throwIfAborted();
      let response = await this.#decide(request, signal);
      if (!response && mayDefault) response = this.#default(request, state);
      if (response && !signal.aborted) await this.#respond(request, response);
    } catch (error) {
      if (signal.aborted) return;
      if (request.type !== "client_tool_request") this.#owner.report(error);
      // The daemon still waits, whether a callback threw or its answer could not be used.
      if (mayDefault) {
        await this.#respond(request, refusal(request, error)).catch(() => {});
      } else {
        this.#failures.set(request, error);
        this.#owner.onUnanswered(error);
      }
    }
  }

  /** Gives the answer of a callback or tool, or undefined if there is none. */
  async #decide(request: Asking, signal: AbortSignal): Promise<object | undefined> {
    const { onApproval, onBuffer, onQuestion } = this.#callbacks;
    if (request.type === "buffer_request") return { text: await onBuffer?.(request, { signal }) };
    if (request.type === "client_tool_request") return callTool(this.tools, request, signal);
    if (request.type === "question_request") {
      const answer = await onQuestion?.(request, { signal });
      return answer == null ? undefined : { answer };
    }
    if (!onApproval) return undefined;
    const edit = await this.#edit(request).catch((error: unknown) => {
      if (isLate(error)) this.withdraw((each) => each === request);
      throw error;
    });
    signal.throwIfAborted();
    const answer = await onApproval(request, { signal, edit });
    return typeof answer === "string" ? { decision: answer } : answer;
  }

  #default(request: Asking, state: State | undefined): object | undefined {
    const { onApproval, onQuestion } = this.#callbacks;
    if (request.type !== "approval_request") return onQuestion && { answer: "" };
    return onApproval ? { decision: "deny" } : unattended(request, state?.mode);
  }

  async #edit({ path, before, after }: wire.ApprovalRequest): Promise<ApprovalContext["edit"]> {
    if (path === undefined || after === undefined) return undefined;
    const read = (handle: string) => this.#connection.value(handle) as Promise<string>;
    return { path, before: before ? await read(before) : null, after: await read(after) };
  }

  async #respond(request: Asking, fields: object): Promise<void> {
    const type = RESPONSES[request.type];
    // Our own answer resolves the request too, which is no reason to abort its signal.
    const controller = this.#open.get(request);
    this.#open.delete(request);
    const response = { ...fields, requestId: request.requestId } as Fields<typeof type>;
    await this.#connection.request(type, response).catch((error: unknown) => {
      if (isLate(error)) return;
      if (controller) this.#open.set(request, controller);
      throw error;
    });
  }
}

const RESPONSES = {
  approval_request: "approval_response",
  question_request: "question_response",
  client_tool_request: "client_tool_response",
  buffer_request: "buffer_response",
} as const;

/** Whether we may answer in place of a callback. A person at another client may be about to. */
function isOursToDefault(request: Asking, state: State | undefined): boolean {
  if (request.type === "client_tool_request" || request.type === "buffer_request") return true;
  return request.id !== null || !state?.keepAlive || state.unattended === true;
}

/** Whether the request was resolved, or the daemon gone, before we were done with it. */
function isLate(error: unknown): boolean {
  const codes = ["not_found", "daemon_died", "shutting_down", "detached"];
  return error instanceof LurusError && codes.includes(error.code);
}

function refusal(request: Asking, error: unknown): object {
  if (request.type === "approval_request") return { decision: "deny" };
  if (request.type === "question_request") return { answer: "" };
  // Any text stops the edit, which must not go ahead after a save that failed.
  if (request.type === "buffer_request") return request.save ? { text: "" } : {};
  return { output: error instanceof Error ? error.message : String(error), isError: true };
}

/** Allow project edits, ordinary commands and, in agent mode, MCP tools. Deny all else. */
function unattended({ category }: wire.ApprovalRequest, mode: Mode): object {
  if (category === "edit" || category === "command" || (category === "mcp" && mode === "agent")) {
    return { decision: "allow_once" };
  }
  const message = "This needs a person's approval, and the run is unattended.";
  return { decision: "deny", message };
}
