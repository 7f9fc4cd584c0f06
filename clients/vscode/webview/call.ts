import type { FileChange } from "lurus-client";
import { counted } from "../src/text";
import { diff, lineCounts } from "./diff";
import { button, fill, h, icon, spinner, titled, visible } from "./dom";
import type { Surroundings, Widget } from "./items";
import { Markdown } from "./markdown";
import type { Call } from "./state/transcript";

const MARKS = {
  success: "check",
  error: "error",
  denied: "circle-slash",
  cancelled: "circle-slash",
};

/** One tool call: a line that unfolds, and is unfolded while output streams or if it has failed. */
export class CallWidget implements Widget {
  readonly element = h("div");
  readonly #mark = Object.assign(titled(h("span", "mark", spinner()), "running"), { role: "img" });
  readonly #subject = h("span", "subject");
  readonly #outcome = h("span", "outcome");
  readonly #children = h("div", "children");
  readonly #file = h("div");
  readonly #body = h("div");
  readonly #output = h("pre", "output");
  readonly #details: HTMLDetailsElement;
  #drawn: Pick<Call, "input" | "end"> = {};

  constructor(
    private readonly call: Call,
    private readonly around: Surroundings,
  ) {
    const summary = h(
      "summary",
      "",
      this.#mark,
      h("b", "", call.name),
      this.#subject,
      this.#outcome,
    );
    this.#details = h("details", "call", summary, this.#file, this.#body, this.#children);
    this.element.append(this.#details);
  }

  update(): void {
    const { id, input, end, items } = this.call;
    if (input && !this.#drawn.input) this.#showInput(input);
    for (const item of items.slice(this.#children.childElementCount))
      this.#children.append(this.around.draw(item));
    if (end && !this.#drawn.end) this.#showEnd(end);
    const live = !end && this.around.outputOf(id);
    if (live && !this.#output.parentNode) this.#details.open = true;
    if (live) this.#showOutput(live);
    this.#drawn = { input, end };
  }

  #showInput({ kind, role, title, body, paths, input }: NonNullable<Call["input"]>): void {
    const [path, ...others] = paths;
    if ((kind === "read" || kind === "edit") && path && others.length === 0)
      return this.#showPath(path);
    const subject = title.slice(this.call.name.length + 1);
    this.#subject.textContent = this.#subject.title = visible(subject);
    if (role === "plan" && body)
      return this.#body.append(new Markdown().append(body, true).element);
    const isOpaque = kind === "other" && !body && Object.keys(input).length > 0;
    const whole = isOpaque ? JSON.stringify(input, null, 2) : (body ?? subject);
    if (whole !== subject || whole.length >= 20)
      this.#body.append(h("pre", "input", visible(whole)));
  }

  #showEnd({ status, output, changes, exitCode, durationMs = 0 }: NonNullable<Call["end"]>): void {
    const { role, body } = this.call.input ?? {};
    // A call that has set the todos says nothing that the list of steps does not.
    if (status === "success" && role === "todos") return fill(this.element, []);
    if (status === "success" && role === "question") {
      const question = h("div", "note question", icon("question"), h("div", "", body));
      return fill(this.element, [question, h("div", "user answer", h("div", "words", output))]);
    }
    const failed = status === "error" || Boolean(exitCode);
    const verdict = failed ? "error" : status;
    this.#details.classList.add(verdict);
    fill(titled(this.#mark, verdict), [icon(MARKS[verdict])]);
    if (changes) return this.#showChanges(changes);
    const facts = [
      (status === "denied" || status === "cancelled") && status,
      exitCode !== undefined && `exit ${exitCode}`,
      durationMs >= 1000 && `${(durationMs / 1000).toFixed(1)} s`,
    ];
    this.#outcome.textContent = facts.filter(Boolean).join(" · ");
    // A subagent's result repeats its last words.
    if (failed || this.call.items.at(-1)?.type !== "speech") this.#showOutput(output);
    this.#details.open = failed;
  }

  #showChanges(changes: FileChange[]): void {
    const total = (key: "added" | "removed") => changes.reduce((sum, each) => sum + each[key], 0);
    const only = changes.length === 1 ? changes[0] : undefined;
    if (only) this.#showPath(only.path);
    else this.#subject.textContent = counted(changes.length);
    fill(this.#outcome, [lineCounts({ added: total("added"), removed: total("removed") })]);
    const name = ({ path }: FileChange) => h("div", "dim", shortPath(path, this.around.cwd()));
    fill(
      this.#body,
      changes.flatMap((each) => [!only && name(each), diff(each)]),
    );
  }

  /** A summary is a button and can hold no other, so the keyboard finds the link below it. */
  #showPath(path: string): void {
    const name = shortPath(path, this.around.cwd());
    const open = button("link", { type: "openFile", path }, `Open ${name}`);
    const shortcut = Object.assign(h("span", "link", name), { title: visible(path) });
    shortcut.onclick = open.onclick;
    fill(this.#subject, [shortcut]);
    fill(this.#file, [open]);
  }

  /** Drops colour codes, and all but the last state of a progress bar. */
  #showOutput(text: string): void {
    const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split(/\r?\n/);
    this.#output.textContent = lines
      .map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1))
      .join("\n");
    // A command's verdict comes last, so its box rests at the end.
    this.#output.classList.toggle("from-end", this.call.input?.kind === "command");
    if (!this.#output.parentNode) this.#details.append(this.#output);
  }
}

export function shortPath(path: string, cwd: string): string {
  return visible(path.startsWith(`${cwd}/`) ? path.slice(cwd.length + 1) : path);
}
