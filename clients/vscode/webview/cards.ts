// The cards that wait for the user: a step of the first run, an approval, a question.
import type { ApprovalRequest, ApprovalResponse, QuestionRequest } from "lurus-client";
import type { Ask, Step } from "../src/messages";
import { button, buttons, diff, h, icon, visible } from "./dom";
import { Markdown } from "./markdown";

const LASTING = {
  allow_session: "Allow in this chat",
  allow_always: "Always allow",
  allow_sandboxed: "Switch to Auto",
};
const ROUTINE = ["edit", "command", "mcp", "plan"];

export function stepCard({ title, text, buttons: all }: Step): HTMLElement {
  const parts = text.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));
  return card("step", h("h2", "", title), h("p", "", ...parts), buttons(all));
}

export function askCard(ask: Ask): HTMLElement {
  if (ask.type === "question_request") return questionCard(ask);
  return ask.category === "trust" ? trustCard(ask) : approvalCard(ask);
}

function trustCard({ requestId, summary, details }: ApprovalRequest): HTMLElement {
  const choices = [
    ["Always trust", "allow_always"],
    ["Only in this chat", "allow_once"],
    ["Deny", "deny"],
  ] as const;
  return stepCard({
    title: `${visible(summary)}?`,
    text: details ?? "",
    buttons: choices.map(([label, decision]) => ({
      label,
      action: { type: "decide", requestId, decision },
    })),
  });
}

function questionCard({ requestId, question, options }: QuestionRequest): HTMLElement {
  const choices = options.map((answer) =>
    button("secondary", { type: "answer", requestId, answer }, answer),
  );
  return card(
    "ask",
    h("header", "", icon("question"), h("b", "", question)),
    h("div", "buttons", ...choices),
  );
}

function approvalCard(request: ApprovalRequest): HTMLElement {
  const { requestId, category, scopes, after, input } = request;
  const decide = (decision: ApprovalResponse["decision"]) =>
    ({ type: "decide", requestId, decision }) as const;
  const isRoutine = ROUTINE.includes(category);
  const isCommand =
    request.tool === "Bash" && typeof input?.command === "string" && category === "command";
  const head = h(
    "header",
    "",
    icon(isRoutine ? "shield" : "warning"),
    h("b", "", isCommand ? "Run this command" : visible(request.summary)),
    after !== undefined &&
      button("quiet", { type: "showProposal", requestId }, icon("diff"), "Open diff"),
  );
  const lasting = scopes.map(({ decision, description, rules }) => {
    const element = button("secondary", decide(decision), LASTING[decision]);
    return Object.assign(element, { title: [description, ...rules].join("\n") });
  });
  const once = button("primary", decide("allow_once"), "Allow");
  const deny = button("secondary", decide("deny"), "Deny");
  const covered = [...new Set(scopes.flatMap(({ rules }) => rules))].join(", ");
  return card(
    isRoutine ? "ask" : "ask risky",
    head,
    h("div", "evidence", ...evidence(request)),
    h("div", "buttons", once, deny, ...lasting),
    h("small", "dim", covered && `A lasting choice covers ${visible(covered)}`),
  );
}

/** Everything that the user needs in order to decide. A summary alone may be cut short. */
function evidence({ category, details = "", diff: patch, input }: ApprovalRequest): HTMLElement[] {
  if (category === "plan") {
    const plan = new Markdown();
    plan.append(details);
    return [plan.element];
  }
  const isObvious = category === "command" || (category === "edit" && patch);
  const reason = h(category === "consent" ? "pre" : "p", "", !isObvious && visible(details));
  if (patch) return [reason, diff(patch)];
  if (!input) return [reason];
  const { command, ...rest } = input;
  const others = typeof command === "string" ? rest : input;
  const texts = [
    typeof command === "string" && command,
    Object.keys(others).length > 0 && JSON.stringify(others, null, 2),
  ];
  return [reason, ...texts.flatMap((text) => (text ? h("pre", "", visible(text)) : []))];
}

function card(kind: string, ...children: HTMLElement[]): HTMLElement {
  return Object.assign(h("section", `card ${kind}`, ...children), { role: "alert" });
}
