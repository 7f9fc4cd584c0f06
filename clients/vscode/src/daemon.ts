import { homedir } from "node:os";
import { Client, type LurusError } from "lurus-client";
import * as vscode from "vscode";
import type { Report } from "./operations";
import { findProgram } from "./setup";

/** This window's `lurus chat --pipe`. The chats live in keepers, so its end stops none of them. */
export class Daemon {
  readonly log = vscode.window.createOutputChannel("lurus");
  #running: Client | undefined;

  constructor(
    private readonly onDeath: (why: LurusError) => void,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Starts it at the first use. */
  get client(): Client {
    if (this.#running) return this.#running;
    const client = new Client({
      command: findProgram(),
      cwd: homedir(), // so that no relative entry of the PATH leads into the workspace
      onLog: (line) => this.log.appendLine(line),
      onError: this.onError,
    });
    void client.closed.then((why) => {
      if (this.#running !== client) return;
      this.#running = undefined;
      this.onDeath(why);
    });
    return (this.#running = client);
  }

  /** A save starts no daemon. One that runs passes the news to every session, in any process. */
  readonly tellOfSaves: Report = async (paths) => {
    try {
      for (const path of paths) await this.#running?.request("user_saved", { path });
    } catch (error) {
      this.log.appendLine(`A save could not be reported: ${error}`);
    }
  };

  async stop(): Promise<void> {
    const client = this.#running;
    this.#running = undefined;
    await client?.dispose();
  }
}
