import type { Done, ErrorEvent, Failure, FailureCause } from "./protocol.js";

/** A failure with a stable `code`, and a `message` that names the cause and the remedy. */
export class LurusError extends Error {
  override readonly name = "LurusError";
  readonly code: Failure["code"];
  readonly retryable: boolean;
  /** How long the model's provider asks you to wait. */
  declare readonly retryAfterSeconds?: number;
  declare readonly cause?: FailureCause;

  constructor(failure: Failure) {
    super(failure.message, failure.cause && { cause: failure.cause });
    this.code = failure.code;
    this.retryable = failure.retryable;
    if (failure.retryAfterSeconds) this.retryAfterSeconds = failure.retryAfterSeconds;
  }
}

export function failure(code: Failure["code"], message: string): Failure {
  return { code, message, retryable: code === "daemon_died" };
}

/** What ends a request that the daemon will never end. Only a prompt needs the `done`. */
export function lastEvents(
  id: string,
  sessionId: string | null,
  { code, message, retryable }: Failure,
): [ErrorEvent, Done] {
  const error = { code, message, retryable };
  return [
    { type: "error", id, sessionId, ...error },
    {
      type: "done",
      id,
      sessionId,
      status: "error",
      text: "",
      turns: 0,
      usage: {
        inputTokens: 0,
        outputTokens: 0,
        cacheReadTokens: 0,
        cacheWriteTokens: 0,
        totalTokens: 0,
      },
      costUsd: null,
      sessionCostUsd: null,
      deniedActions: [],
      changedFiles: [],
      structuredOutput: null,
      error,
      cancelledBy: null,
    },
  ];
}
