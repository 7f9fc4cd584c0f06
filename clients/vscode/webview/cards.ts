// The cards that wait for the user: a step of the first run, a conflict, an approval, a question.
import type { ApprovalRequest, FileChange, QuestionRequest } from "lurus-client";
import type { Ask, Conflict, Decide, Step } from "../src/messages";
import { shortPath } from "./call";
import { diff, lineCounts } from "./diff";
import {
  breakable,
  button,
  buttons,
  enable,
  h,
  icon,
  label,
  titled,
  visible,
  type Child,
} from "./dom";
import { Markdown } from "./markdown";

const LASTING = {
  allow_session: "Allow in this chat",
  allow_always: "Always allow",
  allow_sandboxed: "Switch to Auto",
  deny_session: "Deny in this chat",
};
const ROUTINE = ["edit", "command", "mcp", "plan"];

export function stepCard({ title, text, buttons: all }: Step): HTMLElement {
  return card("step", title, h("h2", "", title), explanation(text), buttons(all));
}

export function conflictCard({ id, text, canCompare }: Conflict): HTMLElement {
  return card(
    "conflict risky",
    "Conflict",
    h("header", "", icon("warning"), h("span", "", visible(text))),
    buttons([
      { label: canCompare ? "Compare" : "Open", action: { type: "showConflict", id } },
      {
        label: canCompare ? "Discard the copy" : "Dismiss",
        action: { type: "dismissConflict", id },
      },
    ]),
  );
}

export interface CardOwner {
  cwd: string;
  /** The hunks whose ticks are off. The card changes it. */
  unticked: Set<number>;
  decide(decision: Decide["decision"]): void;
  onTick(): void;
}

/** A request's card. It is drawn once, so that it keeps its ticks, its scrolling and the focus. */
export class AskCard {
  readonly element: HTMLElement;
  readonly #choices = new Map<HTMLElement, Decide["decision"]>();
  readonly #once = this.#button("primary", "allow_once", "Allow");
  readonly #tally = Object.assign(h("small", "tally"), { hidden: true });
  #hunkCount = 0;

  constructor(
    ask: Ask,
    private readonly owner: CardOwner,
  ) {
    if (ask.type === "question_request") this.element = questionCard(ask);
    else this.element = ask.category === "trust" ? this.#trust(ask) : this.#approval(ask);
  }

  /** The hunks that are ticked, unless all are. */
  get hunks(): number[] | undefined {
    const { unticked } = this.owner;
    if (unticked.size === 0) return undefined;
    return [...Array(this.#hunkCount).keys()].filter((index) => !unticked.has(index));
  }

  update(isPossible: (decision: Decide["decision"]) => boolean): void {
    for (const [element, decision] of this.#choices) enable(element, isPossible(decision));
    const count = this.#hunkCount;
    const ticked = this.hunks?.length ?? count;
    const tally = `${ticked} of ${count} changes ticked`;
    label(this.#once, ticked < count ? `Allow ${ticked} of ${count}` : "Allow");
    label(this.#tally, count > 0 && (ticked > 0 ? tally : "Tick a change, or deny the edit"));
  }

  #button(style: string, decision: Decide["decision"], text: string): HTMLElement {
    const element = button(style, () => this.owner.decide(decision), text);
    this.#choices.set(element, decision);
    return element;
  }

  #trust({ summary, details = "" }: ApprovalRequest): HTMLElement {
    const title = `${visible(summary)}?`;
    const choices = [
      this.#button("primary", "allow_always", "Always trust"),
      this.#button("secondary", "allow_once", "Only in this chat"),
      this.#button("secondary", "deny", "Deny"),
    ];
    return card(
      "step",
      title,
      h("h2", "", ...breakable(title)),
      explanation(details),
      h("div", "buttons", ...choices),
    );
  }

  #approval(request: ApprovalRequest): HTMLElement {
    const { requestId, category, scopes, after } = request;
    const isRoutine = ROUTINE.includes(category);
    const isCommand = request.kind === "command" && category === "command";
    const caption = h("span", "if-wide", "Open diff");
    const open = button("quiet", { type: "showProposal", requestId }, icon("diff"), caption);
    const head = h(
      "header",
      "",
      icon(isRoutine ? "shield" : "warning"),
      h("b", "", ...breakable(isCommand ? "Run this command" : visible(request.summary))),
      after !== undefined && titled(open, "Open diff"),
    );
    const lasting = scopes.map(({ decision, description, rules }) => {
      const element = this.#button("secondary", decision, LASTING[decision]);
      return Object.assign(element, { title: [description, ...rules].join("\n") });
    });
    const covered = [...new Set(scopes.flatMap(({ rules }) => rules))].join(", ");
    return card(
      isRoutine ? "ask" : "ask risky",
      "Approval",
      head,
      scrolling("What is asked", ...this.#evidence(request)),
      this.#tally,
      h("div", "buttons", this.#once, this.#button("secondary", "deny", "Deny"), ...lasting),
      h("small", "dim covers", covered && `A lasting choice covers ${visible(covered)}`),
    );
  }

  /** Everything that the user needs in order to decide. A summary alone may be cut short. */
  #evidence(request: ApprovalRequest): Child[] {
    const { category, details = "", changes, input } = request;
    if (category === "plan") return [new Markdown().append(details, true).element];
    const isObvious = category === "command" || (category === "edit" && changes);
    const reason = h(category === "consent" ? "pre" : "p", "", !isObvious && visible(details));
    if (changes) return [reason, ...this.#diffs(changes)];
    if (!input) return [reason];
    const { command, ...rest } = input;
    const others = typeof command === "string" ? rest : input;
    const texts = [
      typeof command === "string" && command,
      Object.keys(others).length > 0 && JSON.stringify(others, null, 2),
    ];
    return [reason, ...texts.map((text) => text && h("pre", "", visible(text)))];
  }

  /** Hunks are counted through all the files. */
  #diffs(changes: FileChange[]): Child[] {
    const count = changes.reduce((sum, { hunks }) => sum + hunks.length, 0);
    this.#hunkCount = count > 1 ? count : 0;
    let next = 0;
    const checkbox = count > 1 ? () => this.#checkbox(next++) : undefined;
    return changes.flatMap((each) => [
      changes.length > 1 &&
        h("div", "", shortPath(each.path, this.owner.cwd), " ", lineCounts(each)),
      diff(each, checkbox),
    ]);
  }

  #checkbox(index: number): HTMLElement {
    const { unticked, onTick } = this.owner;
    const box = Object.assign(h("input"), { type: "checkbox", checked: !unticked.has(index) });
    box.ariaLabel = `Change ${index + 1} of ${this.#hunkCount}`;
    box.onchange = () => {
      if (box.checked) unticked.delete(index);
      else unticked.add(index);
      onTick();
    };
    return box;
  }
}

function questionCard({ requestId, question, options }: QuestionRequest): HTMLElement {
  const choices = options.map((text) =>
    button("secondary", { type: "answer", requestId, words: { text, images: [] } }, text),
  );
  const head = h("header", "", icon("question"), h("b", "", question));
  return card("ask", "Question", h("div", "evidence", head, h("div", "buttons", ...choices)));
}

function explanation(text: string): HTMLElement {
  const parts = text.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));
  return h("div", "evidence", h("p", "", ...parts));
}

function scrolling(name: string, ...children: Child[]): HTMLElement {
  return Object.assign(h("div", "evidence", ...children), {
    role: "group",
    ariaLabel: name,
    tabIndex: 0,
  });
}

function card(kind: string, name: string, ...children: Child[]): HTMLElement {
  return Object.assign(h("section", `card ${kind}`, ...children), {
    role: "group",
    ariaLabel: name,
  });
}
