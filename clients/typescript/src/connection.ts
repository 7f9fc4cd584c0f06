import { Daemon, type DaemonOptions } from "./daemon.js";
import { failure, lastEvents, LurusError } from "./errors.js";
import type { Event, Failure, Output, Requests, Results } from "./protocol.js";

/** What a request of type `T` holds, beyond the `type` and `id` that the client adds. */
export type Fields<T extends keyof Requests> = Omit<Requests[T], "type" | "id">;

type Line = Output & { overflow?: Record<string, string> };

interface Exchange {
  type: keyof Requests;
  sessionId: string | null;
  listen: (message: Output) => void;
}

export interface Listener {
  /** Gets the events that no request claims. */
  onEvent(event: Event): void;
  /** A request of ours has closed, deleted or left this session. */
  onLeft(sessionId: string, why: Failure): void;
  /** Nothing more will arrive. */
  onEnd(why: Failure): void;
}

const CLOSED = failure("session_not_found", "The session is closed. Open it with `resume`.");
const LEAVING: Partial<Record<keyof Requests, Failure>> = {
  session_close: CLOSED,
  session_delete: CLOSED,
  session_detach: failure("detached", "You left the session. Attach again with `resume`."),
};
const MAX_LINE_BYTES = 32 * 1024 * 1024;
const MAX_DEPTH = 200;

/**
 * The protocol: numbers the requests, refills large values before anyone sees their message, and
 * ends every request exactly once, by itself if the daemon is gone.
 */
export class Connection {
  readonly daemon: Daemon;
  /** Settles with the reason once nothing more will arrive and the daemon has exited. */
  readonly closed: Promise<LurusError>;
  readonly #listener: Listener;
  readonly #open = new Map<string, Exchange>();
  readonly #held: Line[] = []; // the first of these is being refilled
  #count = 0;
  #cause: Failure | undefined;
  #ended: Failure | undefined;
  #onEnd: (why: Failure) => void = () => {};

  constructor(options: DaemonOptions, listener: Listener) {
    this.#listener = listener;
    this.daemon = new Daemon(
      options,
      (line) => this.#receive(line),
      (why) => this.#end(this.#cause ?? failure("daemon_died", why)),
    );
    const ended = new Promise<Failure>((resolve) => (this.#onEnd = resolve));
    this.closed = this.daemon.exited.then(async () => new LurusError(await ended));
  }

  /** `listen` gets the request's messages, up to its `done`, `result` or `error`. */
  send<T extends keyof Requests>(type: T, fields: Fields<T>, listen: Exchange["listen"]): string {
    const id = String(++this.#count);
    const line = `${JSON.stringify({ ...fields, type, id })}\n`;
    const sessionId = "sessionId" in fields ? String(fields.sessionId) : null;
    this.#open.set(id, { type, sessionId, listen });
    const refusal = this.#ended ?? unsendable(line, fields);
    if (refusal) this.#fail(id, refusal);
    else this.daemon.write(line);
    return id;
  }

  request<T extends keyof Results>(
    type: T,
    fields: Fields<T>,
    onEvent = this.#listener.onEvent,
  ): Promise<Results[T]> {
    return new Promise((resolve, reject) => {
      this.send(type, fields, (message) => {
        if (message.type === "result") resolve(message as Results[T]);
        else if (message.type === "error") reject(new LurusError(message));
        else onEvent(message);
      });
    });
  }

  async value(handle: string): Promise<unknown> {
    let text = "";
    for (let offset: number | null = 0; offset !== null; ) {
      const page: Results["value_read"] = await this.request("value_read", { handle, offset });
      text += page.text;
      offset = page.nextOffset;
    }
    return JSON.parse(text);
  }

  async close(): Promise<void> {
    this.#cause ??= failure("shutting_down", "The client is disposed. Make a new one.");
    this.daemon.stop();
    await this.closed;
  }

  #receive(text: string): void {
    if (this.#ended) return;
    const line = parse(text);
    if (!line) {
      const problem = `The daemon printed ${JSON.stringify(text.slice(0, 200))}`;
      this.#end(failure("internal", `${problem}, which is no protocol line. Check \`command\`.`));
    } else if (line.type === "ready") {
      if (line.protocolVersion !== 1) {
        const problem = `lurus ${line.version} speaks protocol ${line.protocolVersion}, not 1.`;
        this.#end(failure("usage", `${problem} Update this client.`));
      }
    } else if (this.#open.get(line.id ?? "")?.type === "value_read") {
      this.#deliver(line); // ahead of the held messages, which wait for it
    } else if (this.#held.length === 0 && !line.overflow) {
      this.#deliver(line);
    } else if (this.#held.push(line) === 1) {
      this.#refill().catch((error: LurusError) => this.#end(error));
    }
  }

  async #refill(): Promise<void> {
    for (let line; (line = this.#held[0]); ) {
      for (const [field, handle] of Object.entries(line.overflow ?? {})) {
        Object.assign(line, { [field]: await this.value(handle) });
      }
      if (this.#ended) return;
      delete line.overflow;
      this.#held.shift();
      this.#deliver(line);
    }
  }

  #deliver(message: Output): void {
    const id = "id" in message ? message.id : null;
    const exchange = this.#open.get(id ?? "");
    if (id !== null && exchange) {
      const endings = exchange.type === "prompt" ? ["done"] : ["result", "error"];
      if (endings.includes(message.type)) this.#open.delete(id);
      const why = message.type === "result" && LEAVING[exchange.type];
      if (why && exchange.sessionId) this.#listener.onLeft(exchange.sessionId, why);
      exchange.listen(message);
    } else if (message.type !== "result") {
      // We send no unreadable line, so this is a failed start, after which the daemon exits.
      if (message.type === "error" && message.sessionId === null) this.#cause ??= message;
      this.#listener.onEvent(message);
    }
  }

  #fail(id: string, why: Failure): void {
    const exchange = this.#open.get(id);
    if (!exchange) return;
    const [error, done] = lastEvents(id, exchange.sessionId, why);
    this.#deliver(error);
    if (exchange.type === "prompt") this.#deliver(done);
  }

  #end(why: Failure): void {
    if (this.#ended) return;
    this.#ended = why;
    this.daemon.stop();
    for (const line of this.#held.splice(0)) if (!line.overflow) this.#deliver(line);
    for (const id of [...this.#open.keys()]) this.#fail(id, why);
    this.#listener.onEnd(why);
    this.#onEnd(why);
  }
}

function parse(text: string): Line | undefined {
  try {
    const line = JSON.parse(text) as Line | null;
    return line?.type ? line : undefined;
  } catch {
    return undefined;
  }
}

/** Why the daemon could not say whose line this is, which would leave the request open for ever. */
function unsendable(line: string, fields: object): Failure | undefined {
  if (Buffer.byteLength(line) > MAX_LINE_BYTES) {
    const remedy = "Put large content in a file and name that.";
    return failure("line_too_long", `A request may hold 32 MiB. ${remedy}`);
  }
  if (nestsBeyond(fields, MAX_DEPTH)) {
    return failure("invalid_request", "A request may nest 200 levels deep. Flatten it.");
  }
  return undefined;
}

function nestsBeyond(value: unknown, depth: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return depth === 0 || Object.values(value).some((item) => nestsBeyond(item, depth - 1));
}
