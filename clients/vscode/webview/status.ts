// Draws what is true only for now: above, below and at the end of the transcript.
import type { JobEntry, McpStatus, Notice, Todo } from "lurus-client";
import type { State } from "../src/messages";
import { counted } from "../src/text";
import {
  announce,
  button,
  enable,
  h,
  icon,
  label,
  link,
  note,
  refill,
  spinner,
  titled,
  visible,
  type Child,
} from "./dom";
import { unsent } from "./items";
import { adviceFor } from "./state/advice";
import { duration, type Activity, type Status } from "./state/status";

const MARKS = {
  pending: "circle-large",
  in_progress: "arrow-circle-right",
  completed: "pass-filled",
};
const NEWS = ["web_search", "web_source", "job_running", "pull_request"];
const STEP_NAMES = { pending: "To do", in_progress: "Under way", completed: "Done" };

/** The line above the chat: its folder, a worktree's Review and Apply, and the chats that wait. */
export class Heading {
  readonly #folder = h("span", "subject");
  readonly #review = button("quiet", { type: "reviewWorktree" }, icon("diff-multiple"), "Review");
  readonly #apply = button("quiet", { type: "apply" }, icon("git-merge"), "Apply");
  readonly #worktree = h(
    "span",
    "actions worktree",
    titled(this.#review, "Review the worktree"),
    titled(this.#apply, "Apply the worktree"),
  );
  readonly #others = button("chip others", { type: "showWaiting" });
  readonly #place = h("span", "row folder", icon("folder"), this.#folder);
  readonly element = h("header", "heading", this.#place, this.#worktree, this.#others);

  update({ session, busy, othersWaiting }: State): void {
    const name = session && visible(session.folder) + (session.inWorktree ? " (worktree)" : "");
    label(this.#folder, name);
    this.#place.hidden = !session;
    this.#place.title = visible(session?.cwd ?? "");
    this.#worktree.hidden = !session?.inWorktree;
    for (const each of [this.#review, this.#apply]) enable(each, !busy);
    label(this.#others, othersWaiting > 0 && `${counted(othersWaiting, "chat")} waiting`);
    this.element.hidden = !session && othersWaiting === 0;
  }
}

/** The end of the chat: notices, messages that wait, and what the prompt is waiting for. */
export class Tail {
  readonly #notices = h("div");
  readonly #waiting = h("div");
  readonly #words = h("span");
  readonly #extras = h("div");
  readonly #activity = h(
    "div",
    "note activity",
    spinner(),
    h("div", "", this.#words, this.#extras),
  );
  readonly element = h("div", "tail", this.#notices, this.#waiting, this.#activity);
  #announced: unknown;

  update(state: State, status: Status): void {
    const { notices, steers } = status;
    const queued = [...status.queued.values()];
    refill(this.#notices, notices, () => notices.map(noticeRow));
    refill(this.#waiting, [steers, queued, state.sending], () => [
      ...steers.map((text) => unsent(text, "Waits for the model's next turn")),
      ...queued.map((text) => unsent(text, "Queued")),
      ...state.sending.map((text) => unsent(text, "Sending…")),
    ]);
    this.#showActivity(state, status.activity(performance.now()));
  }

  #showActivity({ asks, step, busy, session }: State, activity: Activity): void {
    const isActive = busy || !session || activity.type === "progress";
    this.#activity.hidden = asks.length > 0 || Boolean(step) || !isActive;
    const words = session || activity.type === "progress" ? describe(activity) : "Starting…";
    label(this.#words, words);
    const error = activity.type === "retry" && activity.retry.error;
    refill(this.#extras, error, () => [
      error && link({ label: "Choose a model", action: { type: "model" } }),
      error && h("details", "more", h("summary", "", "Details"), error.message),
    ]);
    // A wait is announced as it begins, and not for each second or attempt.
    const wait = error ? error.code : activity.type;
    if (wait !== this.#announced && wait !== "working" && !this.#activity.hidden) announce(words);
    this.#announced = wait;
  }
}

function noticeRow(notice: Notice | McpStatus): Child {
  if (notice.subtype === "notice")
    return note(NEWS.includes(notice.code) ? "info" : "warning", notice.message);
  const { server: name, message, needsLogin } = notice;
  const login = needsLogin && link({ label: "Log in", action: { type: "mcpLogin", name } });
  return note("warning", `${name}: ${message} `, login);
}

function describe(activity: Activity): string {
  switch (activity.type) {
    case "working":
      return "Working…";
    case "stall":
      return `Nothing from the model for ${duration(activity.seconds)}`;
    case "progress": {
      const { label, completed, total } = activity.progress;
      return total ? `${label} ${Math.floor((100 * completed) / total)}%` : label;
    }
    case "retry": {
      const { retry, seconds, isExact } = activity;
      const cause = adviceFor(retry.error)?.cause ?? retry.error.message;
      const wait = seconds > 0 ? ` ${isExact ? "in" : "within"} ${duration(seconds)}` : "";
      return `${cause} Trying again${wait} (${retry.attempt} of ${retry.maxAttempts}).`;
    }
  }
}

/** What stays in sight while the transcript scrolls: steps, jobs, context and cost. */
export class Pinned {
  readonly meter = h("span", "meter");
  readonly #count = h("b");
  readonly #current = h("span", "subject");
  readonly #steps = h("div");
  readonly #todos = h(
    "details",
    "todos",
    h("summary", "", icon("checklist"), this.#count, this.#current),
    this.#steps,
  );
  readonly #jobs = h("div");
  readonly element = h("div", "status", this.#todos, this.#jobs);

  update({ todos, jobs, context: { tokens, window }, cost }: Status): void {
    const facts = [
      tokens && window && `${Math.ceil((100 * tokens) / window)}% context`,
      cost && `$${cost.toFixed(cost < 0.1 ? 3 : 2)}`,
    ];
    label(this.meter, facts.filter(Boolean).join(" · "));
    this.meter.title = `${tokens.toLocaleString()} of ${window.toLocaleString()} tokens`;
    const done = todos.filter(({ status }) => status === "completed").length;
    label(this.#count, `${done} of ${todos.length} steps`);
    label(this.#current, todos.find(({ status }) => status === "in_progress")?.text);
    this.#todos.hidden = todos.length === 0;
    refill(this.#steps, todos, () => todos.map(stepRow));
    refill(this.#jobs, [...jobs.values()], () => [...jobs.values()].map(jobRow));
  }
}

function stepRow({ text, status }: Todo): Child {
  const mark = titled(h("span", "mark", icon(MARKS[status])), STEP_NAMES[status]);
  return h("div", `row ${status}`, Object.assign(mark, { role: "img" }), h("span", "", text));
}

function jobRow({ job, command, tty }: JobEntry): Child {
  const open = button("quiet", { type: "openTerminal", job }, icon("terminal"));
  const stop = button("quiet", { type: "stopJob", job }, icon("debug-stop"));
  return h(
    "div",
    "row job",
    icon("server-process"),
    Object.assign(h("span", "subject", visible(command)), { title: visible(command) }),
    tty && titled(open, `Open the terminal of job ${job}`),
    titled(stop, `Stop job ${job}`),
  );
}
