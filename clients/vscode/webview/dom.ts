// Every element is built from nodes and text. No string is ever parsed as HTML.
import type { Action, Button } from "../src/messages";

declare function acquireVsCodeApi(): { postMessage(action: Action): void };

export const vscode = acquireVsCodeApi();

export type Child = Node | string | false | undefined;

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = "",
  ...children: Child[]
) {
  const element = document.createElement(tag);
  element.className = className;
  fill(element, children);
  return element;
}

export function fill(element: Element, children: Child[]): void {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

export function icon(name: string): HTMLElement {
  return Object.assign(h("span", `codicon codicon-${name}`), { ariaHidden: "true" });
}

export function button(className: string, action: Action | (() => void), ...children: Child[]) {
  const element = h("button", className, ...children);
  element.onclick = (event) => {
    event.preventDefault(); // inside a summary, a click would also fold it
    if (typeof action === "function") action();
    // The second half of a double click must not answer the card that has taken this one's place.
    else if (event.detail < 2) vscode.postMessage(action);
  };
  return element;
}

export function buttons(all: Button[]): HTMLElement {
  const row = all.map(({ label, action }, index) =>
    button(index ? "secondary" : "primary", action, label),
  );
  return h("div", "buttons", ...row);
}

/** Gives an element a tooltip, which screen readers take as its name. */
export function titled<T extends HTMLElement>(element: T, title: string): T {
  return Object.assign(element, { title, ariaLabel: title });
}

/** Spells out the characters that could hide or reorder a part of what the user approves. */
export function visible(text: string): string {
  const hidden = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\u2028\u2029]/gu;
  return text.replace(hidden, (each) => `\\u{${each.codePointAt(0)?.toString(16)}}`);
}

const MAX_DIFF_LINES = 300;

export function diff(patch: string): HTMLElement {
  const lines = patch
    .slice(Math.max(0, patch.search(/^@@/m)))
    .replace(/\n$/, "")
    .split(/\r?\n/);
  const kinds: Record<string, string> = { "+": "added", "-": "removed", "@": "dim" };
  const rows = lines
    .slice(0, MAX_DIFF_LINES)
    .map((line) => h("div", kinds[line[0] ?? ""], visible(line) || " "));
  const more = lines.length - rows.length;
  return h("pre", "diff", ...rows, more > 0 && h("div", "dim", `… ${more} more lines`));
}
