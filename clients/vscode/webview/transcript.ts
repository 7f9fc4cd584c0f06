import type { Assistant, Done, UserMessage } from "lurus-client";
import type { Button, Entry, Level } from "../src/messages";
import { Call } from "./call";
import { button, h, icon, titled, visible } from "./dom";
import { Markdown } from "./markdown";

const MAX_FILES = 100;

/** Draws a session's events. Live events and history have the same form, so one code draws both. */
export class Transcript {
  readonly element = Object.assign(h("div", "transcript"), { role: "log" });
  readonly #calls = new Map<string, Call>();
  readonly #streams = new Map<Element, { kind: string; markdown: Markdown }>();
  #promptNumber = 0;
  #section: Element | undefined; // one for each prompt, so that earlier ones need no new layout

  add(entries: Entry[], cwd: string): void {
    for (const entry of joined(entries)) this.#draw(entry, cwd);
  }

  #draw(entry: Entry, cwd: string): void {
    const call = "toolUseId" in entry ? this.#calls.get(entry.toolUseId ?? "") : undefined;
    switch (entry.type) {
      case "user_message":
        if (!entry.steer) [this.#promptNumber, this.#section] = [entry.promptNumber, undefined];
        return this.#append(entry, message(entry));
      case "assistant":
        return this.#stream(entry);
      case "tool_use_begin": {
        const begun = new Call(entry.name, cwd);
        this.#calls.set(entry.toolUseId, begun);
        return this.#append(entry, begun.element);
      }
      case "tool_input":
        return call?.setInput(entry.input);
      case "tool_output":
        return call?.addOutput(entry.text);
      case "tool_use_end":
        call?.end(entry);
        if (call?.isRedundant) call.element.remove();
        return;
      case "done":
        for (const element of ending(entry, this.#promptNumber)) this.#append(entry, element);
        return;
      default: {
        const element = noteFor(entry);
        if (element) this.#append(entry, element);
      }
    }
  }

  #stream(entry: Assistant): void {
    const parent = this.#parent(entry);
    if (this.#streams.get(parent)?.kind !== entry.subtype) {
      const markdown = new Markdown();
      const summary =
        entry.subtype === "thinking" && h("summary", "", icon("lightbulb"), "Thinking");
      parent.append(
        summary ? h("details", "call dim", summary, markdown.element) : markdown.element,
      );
      this.#streams.set(parent, { kind: entry.subtype, markdown });
    }
    this.#streams.get(parent)?.markdown.append(entry.text);
  }

  #append(entry: Entry, element: Element): void {
    this.#streams.delete(this.#parent(entry));
    this.#parent(entry).append(element);
  }

  #parent(entry: Entry): Element {
    const id = "parentToolUseId" in entry ? entry.parentToolUseId : undefined;
    return (
      this.#calls.get(id ?? "")?.children ?? (this.#section ??= this.element.appendChild(h("div")))
    );
  }
}

/** Joins neighbouring fragments, so that each frame parses its Markdown once. */
function joined(entries: Entry[]): Entry[] {
  const result: Entry[] = [];
  for (const entry of entries) {
    const last = result.at(-1);
    const continues =
      entry.type === "assistant" &&
      last?.type === "assistant" &&
      entry.subtype === last.subtype &&
      entry.parentToolUseId === last.parentToolUseId;
    if (continues) last.text += entry.text;
    else result.push(entry);
  }
  return result;
}

function message({ text, steer, promptNumber, attachments = [] }: UserMessage): HTMLElement {
  const chips = attachments.map(({ type, path, name, startLine, endLine }) => {
    const lines = startLine
      ? `:${startLine}${endLine && endLine > startLine ? `-${endLine}` : ""}`
      : "";
    if (!path) return h("span", "chip", name ?? type);
    return button("chip", { type: "openFile", path: path + lines }, path + lines);
  });
  const body = h("div", "", text, h("div", "chips", ...chips));
  const rewind = button("quiet", { type: "rewind", promptNumber }, icon("discard"));
  return h("div", "user", body, !steer && titled(rewind, "Take back this prompt and all after it"));
}

function ending({ status, error, changedFiles: paths }: Done, promptNumber: number): HTMLElement[] {
  const needsLogin = ["auth_failed", "not_logged_in"].includes(error?.code ?? "");
  const elements = [];
  if (status === "cancelled") elements.push(note("info", "Stopped."));
  else if (error)
    elements.push(
      note("error", error.message, needsLogin && { label: "Log in", action: { type: "login" } }),
    );
  if (paths.length === 0) return elements;
  const head = h(
    "header",
    "",
    h("b", "", `${paths.length} file${paths.length > 1 ? "s" : ""} changed`),
    button("quiet", { type: "review", promptNumber, paths }, icon("diff-multiple"), "Review"),
    button("quiet", { type: "rewind", promptNumber }, icon("discard"), "Rewind"),
  );
  const rows = paths
    .slice(0, MAX_FILES)
    .map((path) =>
      button(
        "quiet file",
        { type: "review", promptNumber, paths: [path] },
        icon("diff"),
        visible(path),
      ),
    );
  const more = paths.length > MAX_FILES && h("div", "dim", `and ${paths.length - MAX_FILES} more`);
  return [...elements, h("section", "card changes", head, h("div", "files", ...rows, more))];
}

function noteFor(entry: Entry): HTMLElement | undefined {
  if (entry.type === "note") return note(entry.level, entry.text, entry.button);
  if (entry.type !== "system") return undefined;
  switch (entry.subtype) {
    case "notice": // the text of a dropped steer returns to the box
      return entry.code === "steer_dropped" ? undefined : note("warning", entry.message);
    case "retry":
      return note(
        "warning",
        `${entry.error.message} Trying again (${entry.attempt} of ${entry.maxAttempts}).`,
      );
    case "compacted":
      return note("info", "Earlier messages were summarised, to free the context.");
    case "mcp_status": {
      const login: Button = { label: "Log in", action: { type: "mcpLogin", name: entry.server } };
      if (entry.state === "failed")
        return note("warning", `${entry.server}: ${entry.message}`, entry.needsLogin && login);
    }
  }
  return undefined;
}

function note(level: Level, text: string, offer?: Button | false): HTMLElement {
  return h(
    "div",
    `note ${level}`,
    icon(level),
    h("div", "", text, " ", offer && button("link", offer.action, offer.label)),
  );
}
