import { setTimeout as sleep } from "node:timers/promises";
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

const DETACH_MILLISECONDS = 1000;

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
    this.#connection = new Connection(options, {
      onEvent: (event) => {
        if ("sessionId" in event) this.#sessions.get(event.sessionId ?? "")?.take(event);
      },
      onLeft: (sessionId, why) => this.#sessions.get(sessionId)?.leave(why),
      onEnd: (why) => this.#sessions.forEach((session) => session.leave(why)),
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

  /** Trust and consent go to `onApproval` first. Resuming a kept session attaches to it. */
  async openSession(options: SessionOptions = {}): Promise<Session> {
    const session = new Session(this.#connection, this.#sessions, options, this.#report);
    await session.start();
    return session;
  }

  /** Ends a kept session for all its clients, and cancels its prompts. It stays on disk. */
  async stop(sessionId: string): Promise<void> {
    await this.request("session_close", { sessionId });
  }

  /**
   * Leaves the kept sessions, which go on, and cancels the prompts of all others. Settles once the
   * daemon has saved and exited. Never rejects.
   */
  async dispose(): Promise<void> {
    const kept = [...this.#sessions.values()].filter(({ state }) => state.keepAlive);
    if (kept.length > 0) {
      // A signal could overtake a prompt or a cancel that is still on its way to the keeper.
      const detached = Promise.allSettled(kept.map((session) => session.detach()));
      await Promise.race([detached, sleep(DETACH_MILLISECONDS, undefined, { ref: false })]);
    }
    await this.#connection.close();
  }
}
