import { EventEmitter, once } from "node:events";
import type { Event } from "lurus-client";

/** What one session is running. */
class Work {
  prompts = 0;
  readonly jobs = new Set<number>();
  readonly commands = new Set<string>(); // MCP calls count too
  readonly held = new Map<string, string>(); // those that await approval, by the request
}

/** What the chats are running that may write to the workspace's files, as their events tell. */
export class Activity extends EventEmitter<{ pause: []; done: [] }> {
  readonly #byChat = new Map<object, Work>();

  /** Whether a prompt waits for a command. One that awaits approval is not running. */
  get hasCommand(): boolean {
    return this.#any(({ commands }) => commands.size > 0);
  }

  get hasJob(): boolean {
    return this.#any(({ jobs }) => jobs.size > 0);
  }

  /** Whether anything may write. Hooks have no events, so this holds for a whole prompt. */
  get mayWrite(): boolean {
    return this.#any(({ prompts }) => prompts > 0) || this.hasJob;
  }

  /** Emits `pause` where no command runs, as a call begins or ends, and `done` after a prompt. */
  follow(chat: object, event: Event): void {
    const work = this.#byChat.get(chat) ?? new Work();
    this.#byChat.set(chat, work);
    if (event.type === "accepted") {
      work.prompts++;
    } else if (event.type === "tool_input") {
      this.#pause();
      const isCommand = event.kind === "command" || (event.kind === "other" && !event.role);
      if (isCommand) work.commands.add(event.toolUseId);
    } else if (event.type === "approval_request") {
      // A host or a credential is asked for by a command that is already running.
      const call = event.toolUseId ?? "";
      if (!["network", "credential"].includes(event.category) && work.commands.delete(call))
        work.held.set(event.requestId, call);
      this.#pause();
    } else if (event.type === "approval_resolved") {
      const call = work.held.get(event.requestId);
      work.held.delete(event.requestId);
      if (call) work.commands.add(call);
    } else if (event.type === "tool_use_end") {
      work.commands.delete(event.toolUseId);
      this.#pause();
    } else if (event.type === "done") {
      work.prompts = Math.max(work.prompts - 1, 0);
      this.#pause();
      this.emit("done");
    } else if (event.type === "system" && event.subtype === "job") {
      if (event.state === "running") work.jobs.add(event.job);
      else work.jobs.delete(event.job);
    }
  }

  /** Waits until no command runs, or the signal aborts. */
  async commandsEnded(signal: AbortSignal): Promise<void> {
    while (this.hasCommand && !signal.aborted)
      await once(this, "pause", { signal }).catch(() => {});
  }

  /** Forgets a chat whose events no longer come. */
  forget(chat: object): void {
    if (this.#byChat.delete(chat)) this.#pause();
  }

  #any(holds: (work: Work) => boolean): boolean {
    return [...this.#byChat.values()].some(holds);
  }

  #pause(): void {
    if (!this.hasCommand) this.emit("pause");
  }
}
