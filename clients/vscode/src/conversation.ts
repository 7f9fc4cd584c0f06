import { resolve } from "node:path";
import {
  LurusError,
  type Done,
  type Event,
  type Prompt,
  type Rewound,
  type Session,
} from "lurus-client";
import * as vscode from "vscode";
import { saveAll, unsaved } from "./editor";
import type { Entry } from "./messages";
import type { View } from "./view";

/** One open session: its prompts, steering and rewinds. */
export class Conversation {
  /** Messages that the model has not seen yet. */
  readonly waiting: string[] = [];
  #running = 0;
  #isClosed = false;

  constructor(
    readonly session: Session,
    private readonly view: View,
    private readonly onSaved: () => void,
  ) {}

  get busy(): boolean {
    return this.#running > 0;
  }

  /** Starts a prompt or steers the running one. Text that the model never gets returns to the box. */
  async send(text: string, attachments: Prompt["attachments"] = []): Promise<void> {
    this.waiting.push(text);
    this.view.refresh();
    try {
      await saveAll();
      if (this.busy && (await this.#steer(text))) return;
      await this.#work(() => this.#prompt(text, attachments));
    } catch (error) {
      this.#giveBack([text]);
      throw error;
    }
  }

  /** Returns what to draw: the past, and the jobs as they are now. */
  async history(): Promise<Entry[]> {
    const [events, jobs] = await Promise.all([this.session.history(), this.session.jobs()]);
    const address = {
      type: "system",
      subtype: "job",
      id: null,
      sessionId: this.session.id,
    } as const;
    return [...events, ...jobs.map((job) => ({ ...address, ...job }))];
  }

  compact(): Promise<unknown> {
    return this.#work(() => this.session.compact());
  }

  /** Takes back a prompt and all that followed, or without a number the last rewind. */
  async rewind(promptNumber?: number): Promise<void> {
    if (this.busy) throw new Error("Stop the running prompt before you rewind.");
    const target = promptNumber ? { promptNumber } : { undo: true };
    await saveAll(); // lurus then sees the typing, and leaves that file alone
    const force = await confirm(await this.session.rewind({ ...target, dryRun: true }));
    if (force === undefined) return;
    const result = await this.session.rewind({ ...target, force });
    if (this.#isClosed) return;
    this.view.replace([
      ...(await this.history()),
      { ...result, type: "size" },
      report(result, !promptNumber),
    ]);
    if (result.text) this.view.post({ type: "draft", text: result.text });
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.session.close().catch(() => {}); // the daemon may be gone
  }

  async #steer(text: string): Promise<boolean> {
    try {
      await this.session.steer(text);
      return true;
    } catch (error) {
      if (error instanceof LurusError && error.code === "not_running") return false;
      throw error;
    }
  }

  async #prompt(text: string, attachments: Prompt["attachments"]): Promise<void> {
    for await (const event of this.session.prompt(text, { attachments })) {
      if (this.#isClosed) continue;
      this.view.add(event);
      this.#follow(event, text, attachments);
    }
    this.#giveBack([...this.waiting]);
  }

  #follow(event: Event, text: string, attachments: Prompt["attachments"]): void {
    if (event.type === "accepted") {
      // Only history repeats a prompt's text, so the same event is made up here.
      this.view.add({ ...event, type: "user_message", text, attachments, steer: false });
      this.#stopWaiting(text);
      this.onSaved();
    } else if (event.type === "user_message") {
      this.#stopWaiting(event.text);
    } else if (event.type === "done") {
      this.#reportConflicts(event);
    }
  }

  /** Commands may change a file that is being typed in. VS Code then keeps both versions. */
  #reportConflicts({ changedFiles }: Done): void {
    const typedIn = unsaved();
    for (const path of changedFiles.filter((each) =>
      typedIn.has(resolve(this.session.state.cwd, each)),
    )) {
      const text = `You have unsaved typing in ${path}, which lurus changed. If they conflict, saving offers to compare them.`;
      this.view.add({
        type: "note",
        level: "warning",
        text,
        button: { label: "Open", action: { type: "openFile", path } },
      });
    }
  }

  async #work<T>(job: () => Promise<T>): Promise<T> {
    this.#running++;
    this.view.refresh();
    try {
      return await job();
    } finally {
      this.#running--;
      this.view.refresh();
    }
  }

  #stopWaiting(text: string): boolean {
    const index = this.waiting.indexOf(text);
    if (index >= 0) this.waiting.splice(index, 1);
    return index >= 0;
  }

  #giveBack(texts: string[]): void {
    for (const text of texts) if (this.#stopWaiting(text)) this.view.post({ type: "draft", text });
  }
}

/** Returns whether to overwrite later changes, or undefined if the user gives up. */
async function confirm({ skipped }: Rewound): Promise<boolean | undefined> {
  if (skipped.length === 0) return false;
  const detail = skipped
    .slice(0, 10)
    .map(({ path, reason }) => `${path}: ${reason}`)
    .join("\n");
  const title = `${counted(skipped.length)} cannot simply be restored.`;
  const [keep, overwrite] = ["Leave Those Files", "Overwrite Them"];
  const choice = await vscode.window.showWarningMessage(
    title,
    { modal: true, detail },
    keep,
    overwrite,
  );
  return choice === undefined ? undefined : choice === overwrite;
}

function report({ restored, skipped, headMoved }: Rewound, isUndo: boolean): Entry {
  const sentences = [
    `${isUndo ? "The rewind is undone" : "Rewound"}: ${counted(restored.length)} restored.`,
    skipped.length > 0 && `Left alone: ${skipped.map(({ path }) => path).join(", ")}.`,
    headMoved && "Commits that were made since still stand.",
  ];
  const button = isUndo ? undefined : { label: "Undo", action: { type: "undoRewind" } as const };
  return { type: "note", level: "info", text: sentences.filter(Boolean).join(" "), button };
}

function counted(files: number): string {
  return `${files} file${files === 1 ? "" : "s"}`;
}
