import type { JobEntry, Todo } from "lurus-client";
import type { Entry } from "../src/messages";
import { button, fill, h, icon, titled, visible } from "./dom";

const MARKS = {
  pending: "circle-large",
  in_progress: "arrow-circle-right",
  completed: "pass-filled",
};

/** What stays in sight while the transcript scrolls: steps, jobs, context and cost. */
export class Status {
  readonly meter = h("span", "meter");
  readonly #todos = Object.assign(h("details", "todos"), { hidden: true });
  readonly #jobs = h("div");
  readonly #progress = h("div", "dim");
  readonly element = h("div", "status", this.#todos, this.#jobs, this.#progress);
  readonly #running = new Map<number, JobEntry>();
  #context = { tokens: 0, window: 0 };
  #spent: number | null = 0; // by finished prompts; null once a price is unknown
  #spending = 0;

  add(entries: Entry[]): void {
    for (const entry of entries) this.#follow(entry);
    const { tokens, window } = this.#context;
    const cost = this.#spent === null ? 0 : this.#spent + this.#spending;
    const facts = [
      tokens && `${Math.ceil((100 * tokens) / window)}% context`,
      cost && `$${cost.toFixed(cost < 0.1 ? 3 : 2)}`,
    ];
    this.meter.textContent = facts.filter(Boolean).join(" · ");
    this.meter.title = `${tokens.toLocaleString()} of ${window.toLocaleString()} tokens`;
  }

  #follow(entry: Entry): void {
    if ("contextTokens" in entry && entry.contextWindow && !("parentToolUseId" in entry)) {
      this.#context = { tokens: entry.contextTokens ?? 0, window: entry.contextWindow };
    }
    if (entry.type === "assistant" || entry.type === "done") this.#progress.textContent = "";
    if (entry.type === "done" && entry.turns > 0) {
      this.#spent =
        this.#spent === null || entry.costUsd === null ? null : this.#spent + entry.costUsd;
      this.#spending = 0;
    }
    if (entry.type !== "system") return;
    if (entry.subtype === "turn_complete") this.#spending += entry.costUsd ?? 0;
    if (entry.subtype === "compacted" && !entry.parentToolUseId)
      this.#context.tokens = entry.tokensAfter;
    if (entry.subtype === "todos" && !entry.parentToolUseId) this.#drawTodos(entry.todos);
    if (entry.subtype === "job") this.#drawJobs(entry);
    if (entry.subtype === "progress") {
      const share = entry.total ? ` ${Math.floor((100 * entry.completed) / entry.total)}%` : "";
      this.#progress.textContent = entry.label + share;
    }
  }

  #drawTodos(todos: Todo[]): void {
    const done = todos.filter(({ status }) => status === "completed").length;
    const current = todos.find(({ status }) => status === "in_progress")?.text;
    const summary = h(
      "summary",
      "",
      icon("checklist"),
      h("b", "", `${done} of ${todos.length} steps`),
      h("span", "subject", current),
    );
    const rows = todos.map(({ text, status }) =>
      h("div", `row ${status}`, icon(MARKS[status]), text),
    );
    fill(this.#todos, [summary, ...rows]);
    this.#todos.hidden = todos.length === 0;
  }

  #drawJobs(changed: JobEntry): void {
    if (changed.state === "running") this.#running.set(changed.job, changed);
    else this.#running.delete(changed.job);
    const rows = [...this.#running.values()].map(({ job, command }) => {
      const stop = titled(
        button("quiet", { type: "stopJob", job }, icon("debug-stop")),
        `Stop job ${job}`,
      );
      return h("div", "row job", icon("terminal"), h("span", "subject", visible(command)), stop);
    });
    fill(this.#jobs, rows);
  }
}
