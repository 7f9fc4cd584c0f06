import { Connection, type Fields } from "./connection.js";
import type { DaemonOptions } from "./daemon.js";
import type { LurusError } from "./errors.js";
import { paged, type Items } from "./pages.js";
import type { ModelEntry, Results } from "./protocol.js";
import { Session, type SessionOptions } from "./session.js";

export interface ClientOptions extends DaemonOptions {
  /** Gets what one of your callbacks throws. Default: `console.error`. */
  onError?: (error: unknown) => void;
}

/** The fields of a request, which may be left out where none is required. */
type Arguments<T extends keyof Results> =
  {} extends Fields<T> ? [fields?: Fields<T>] : [fields: Fields<T>];

/** One daemon, with any number of sessions. It needs neither login nor trust to start. */
export class Client {
  readonly #connection: Connection;
  readonly #sessions = new Map<string, Session>();
  readonly #report: (error: unknown) => void;

  constructor(options: ClientOptions = {}) {
    this.#report = options.onError ?? console.error;
    this.#connection = new Connection(options, (event) => {
      if ("sessionId" in event) this.#sessions.get(event.sessionId ?? "")?.take(event);
    });
  }

  /** Settles with the reason once the daemon is gone: `shutting_down` after `dispose`. */
  get closed(): Promise<LurusError> {
    return this.#connection.closed;
  }

  get pid(): number | undefined {
    return this.#connection.daemon.pid;
  }

  /** Any request that opens no session and is no prompt. Rejects with a LurusError. */
  request<T extends Exclude<keyof Results, "session_start">>(
    type: T,
    ...[fields]: Arguments<T>
  ): Promise<Results[T]> {
    return this.#connection.request(type, fields ?? ({} as Fields<T>));
  }

  /** The items on every page of the result. */
  list<T extends keyof Items>(type: T, fields = {} as Fields<T>): Promise<Items[T][]> {
    return paged(this.#connection, type, fields);
  }

  /** A provider's chat models, with what a picker shows of each. */
  models(provider?: string): Promise<ModelEntry[]> {
    return paged(this.#connection, "models", provider === undefined ? {} : { provider }, "details");
  }

  /** Logs in to an MCP server. `open` gets the address that the user must visit. */
  async mcpLogin(fields: Fields<"mcp_login">, open: (url: string) => void): Promise<void> {
    await this.#connection.request("mcp_login", fields, (event) => {
      try {
        if (event.type === "system" && event.subtype === "mcp_login") open(event.url);
      } catch (error) {
        this.#report(error);
      }
    });
  }

  /** Trust and consent go to `onApproval` first. Rejects with a LurusError. */
  async openSession(options: SessionOptions = {}): Promise<Session> {
    const session = new Session(this.#connection, this.#sessions, options, this.#report);
    await session.start();
    return session;
  }

  /** Cancels every prompt, saves, and settles once the daemon has exited. Never rejects. */
  dispose(): Promise<void> {
    return this.#connection.close();
  }
}
