// A job's terminal, as a terminal of VS Code. Closing it leaves the job running.
import { setTimeout as sleep } from "node:timers/promises";
import { LurusError, type Client } from "lurus-client";
import * as vscode from "vscode";

const CLEAR = "\x1b[H\x1b[2J\x1b[3J";
const LOOK_MILLISECONDS = { active: 100, hidden: 1000 };

interface Job {
  sessionId: string;
  job: number;
  isRunning(): boolean;
}

const terminals = new Map<string, vscode.Terminal>();

export function showTerminal(client: () => Client, { sessionId, job, isRunning }: Job): void {
  const key = `${sessionId} ${job}`;
  if (terminals.has(key)) return terminals.get(key)?.show();
  const output = new vscode.EventEmitter<string>();
  let [drawn, isOpen] = ["", true];

  async function type(text: string): Promise<void> {
    const { screen } = await client().request("job_input", { sessionId, job, text, raw: true });
    if (screen !== drawn) output.fire(CLEAR + (drawn = screen));
  }

  /** The daemon gives a screen only when asked, so that it can mask the whole of it. */
  async function watch(): Promise<void> {
    for (let isLast = false; isOpen && !isLast;) {
      isLast = !isRunning();
      await type("");
      const isActive = vscode.window.activeTerminal === terminal;
      await sleep(isActive ? LOOK_MILLISECONDS.active : LOOK_MILLISECONDS.hidden);
    }
  }

  function say(text: string): void {
    output.fire(`\r\n\x1b[2m[${text}]\x1b[m\r\n`);
  }

  const pty: vscode.Pseudoterminal = {
    onDidWrite: output.event,
    open: () =>
      void watch()
        .then(
          () => say("The job has ended."),
          () => say("The link to the job is lost. Open its terminal again from the chat."),
        )
        .finally(() => terminals.get(key) === terminal && terminals.delete(key)),
    close: () => {
      isOpen = false;
      if (terminals.get(key) === terminal) terminals.delete(key);
    },
    handleInput: (text) =>
      void type(text).catch((error: unknown) => {
        if (error instanceof LurusError && error.code !== "not_running") say(error.message);
      }),
  };
  const terminal = vscode.window.createTerminal({ name: `lurus job ${job}`, pty });
  terminals.set(key, terminal);
  terminal.show();
}
