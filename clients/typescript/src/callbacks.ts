import type { Connection, Fields } from "./connection.js";
import { LurusError } from "./errors.js";
import type * as wire from "./protocol.js";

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

/** A tool that runs in this process. What `run` throws goes to the model as the call's failure. */
export interface Tool extends wire.ClientTool {
  run(input: Record<string, unknown>, context: { signal: AbortSignal }): Awaitable<string>;
}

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

type Awaitable<T> = T | PromiseLike<T>;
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
  readonly #report: (error: unknown) => void;
  readonly #open = new Map<Asking, AbortController>();

  constructor(connection: Connection, callbacks: Callbacks, report: (error: unknown) => void) {
    this.#connection = connection;
    this.#callbacks = callbacks;
    this.#report = report;
  }

  take(event: wire.Event, mode: Mode): void {
    switch (event.type) {
      case "approval_request":
      case "question_request":
      case "client_tool_request":
      case "buffer_request":
        void this.#answer(event, mode);
        break;
      case "approval_resolved":
        this.withdraw((request) => request.requestId === event.requestId);
        break;
      case "tool_use_end":
        this.withdraw((request) => request.toolUseId === event.toolUseId);
        break;
      case "done":
        this.withdraw((request) => request.id === event.id);
    }
  }

  withdraw(isVoid: (request: Asking) => boolean): void {
    for (const [request, controller] of this.#open) {
      if (isVoid(request)) {
        this.#open.delete(request);
        controller.abort();
      }
    }
  }

  async #answer(request: Asking, mode: Mode): Promise<void> {
    const controller = new AbortController();
    const { signal } = controller;
    this.#open.set(request, controller);
    let response: object;
    try {
      response = await this.#decide(request, mode, signal);
    } catch (error) {
      if (!signal.aborted) await this.#refuse(request, error);
      return;
    } finally {
      this.#open.delete(request);
    }
    if (signal.aborted) return;
    await this.#respond(request, response).catch(async (error: unknown) => {
      if (!isLate(error)) await this.#refuse(request, error);
    });
  }

  /** The daemon still waits, whether a callback threw or its answer could not be used. */
  async #refuse(request: Asking, error: unknown): Promise<void> {
    if (request.type !== "client_tool_request" && !isLate(error)) this.#report(error);
    await this.#respond(request, refusal(request, error)).catch(() => {});
  }

  async #decide(request: Asking, mode: Mode, signal: AbortSignal): Promise<object> {
    const { onApproval, onBuffer, onQuestion } = this.#callbacks;
    if (request.type === "buffer_request") return { text: await onBuffer?.(request, { signal }) };
    if (request.type === "question_request") {
      return { answer: (await onQuestion?.(request, { signal })) ?? "" };
    }
    if (request.type === "client_tool_request") {
      const tool = this.tools.find(({ name }) => name === request.name);
      if (!tool) throw new Error(`The tool ${request.name} is no longer offered.`);
      return { output: await tool.run(request.input, { signal }) };
    }
    if (!onApproval) return unattended(request, mode);
    const edit = await this.#edit(request);
    signal.throwIfAborted();
    const answer = (await onApproval(request, { signal, edit })) ?? "deny";
    return typeof answer === "string" ? { decision: answer } : answer;
  }

  async #edit({ path, before, after }: wire.ApprovalRequest): Promise<ApprovalContext["edit"]> {
    if (path === undefined || after === undefined) return undefined;
    const read = (handle: string) => this.#connection.value(handle) as Promise<string>;
    return { path, before: before ? await read(before) : null, after: await read(after) };
  }

  async #respond(request: Asking, fields: object): Promise<void> {
    const type = RESPONSES[request.type];
    const response = { ...fields, requestId: request.requestId } as Fields<typeof type>;
    await this.#connection.request(type, response);
  }
}

const RESPONSES = {
  approval_request: "approval_response",
  question_request: "question_response",
  client_tool_request: "client_tool_response",
  buffer_request: "buffer_response",
} as const;

/** Whether the request was resolved, or the daemon gone, before we were done with it. */
function isLate(error: unknown): boolean {
  const codes = ["not_found", "daemon_died", "shutting_down"];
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
