import type { ToolUseEnd } from "lurus-client";
import { button, diff, fill, h, icon, titled, visible } from "./dom";

const LIVE_CHARACTERS = 20_000;
const SUBJECTS = ["command", "pattern", "file_path", "url", "question", "prompt"];
const MARKS = {
  success: "check",
  error: "error",
  denied: "circle-slash",
  cancelled: "circle-slash",
};

/** One tool call: a line that unfolds, and is unfolded while output streams. */
export class Call {
  /** Where a subagent's own calls and words go. */
  readonly children = h("div", "children");
  readonly #mark = h("span", "mark", icon("loading codicon-modifier-spin"));
  readonly #subject = h("span", "subject");
  readonly #outcome = h("span", "outcome");
  readonly #body = h("div");
  readonly #output = h("pre", "output");
  readonly element: HTMLDetailsElement;

  constructor(
    private readonly name: string,
    private readonly cwd: string,
  ) {
    const summary = h("summary", "", this.#mark, h("b", "", name), this.#subject, this.#outcome);
    this.element = h("details", "call", summary, this.children, this.#body);
  }

  setInput(input: Record<string, unknown>): void {
    const key = SUBJECTS.find((each) => typeof input[each] === "string");
    const subject = key ? String(input[key]) : "";
    if (key === "file_path") return this.#showPath(subject);
    this.#subject.textContent = this.#subject.title = visible(subject);
    const whole = key ? subject : Object.keys(input).length > 0 && JSON.stringify(input, null, 2);
    if (whole && (!key || /\n|.{30}/.test(whole)))
      this.#body.append(h("pre", "input", visible(whole)));
  }

  addOutput(text: string): void {
    if (!this.#output.parentNode) this.element.open = true;
    this.#showOutput((this.#output.textContent + text).slice(-LIVE_CHARACTERS));
    this.#output.scrollTop = this.#output.scrollHeight;
  }

  end({ status, output, diff: patch, path, edits, exitCode, durationMs = 0 }: ToolUseEnd): void {
    const failed = status === "error" || Boolean(exitCode);
    const verdict = failed ? "error" : status;
    this.element.classList.add(verdict);
    fill(this.#mark, [icon(MARKS[verdict])]);
    Object.assign(titled(this.#mark, verdict), { role: "img" });
    if (patch && path) {
      const parts = edits ?? [{ path, diff: patch }];
      const count = (sign: RegExp) =>
        parts
          .flatMap((part) => part.diff.split(/^@@.*/m).slice(1))
          .join("")
          .match(sign)?.length ?? 0;
      if (edits) this.#subject.textContent = `${edits.length} files`;
      else this.#showPath(path);
      fill(this.#outcome, [
        h("span", "plus", `+${count(/^\+/gm)}`),
        " ",
        h("span", "minus", `−${count(/^-/gm)}`),
      ]);
      fill(
        this.#body,
        parts.flatMap((part) => [
          edits && h("div", "dim", this.#short(part.path)),
          diff(part.diff),
        ]),
      );
      return;
    }
    const facts = [
      (status === "denied" || status === "cancelled") && status,
      exitCode !== undefined && `exit ${exitCode}`,
      durationMs >= 1000 && `${(durationMs / 1000).toFixed(1)} s`,
    ];
    this.#outcome.textContent = facts.filter(Boolean).join(" · ");
    if (status !== "cancelled" || !this.#output.parentNode) this.#showOutput(output);
    this.element.open = failed;
  }

  /** A successful TodoWrite says nothing that the list of steps does not. */
  get isRedundant(): boolean {
    return this.name === "TodoWrite" && this.element.classList.contains("success");
  }

  #showPath(path: string): void {
    fill(this.#subject, [button("link", { type: "openFile", path }, visible(this.#short(path)))]);
  }

  #short(path: string): string {
    return path.startsWith(`${this.cwd}/`) ? path.slice(this.cwd.length + 1) : path;
  }

  /** Drops colour codes, and all but the last state of a progress bar. */
  #showOutput(text: string): void {
    const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split(/\r?\n/);
    this.#output.textContent = lines
      .map((line) => line.slice(line.lastIndexOf("\r", line.length - 2) + 1))
      .join("\n");
    if (!this.#output.parentNode) this.#body.append(this.#output);
  }
}
