// Every element is built from nodes and text. No string is ever parsed as HTML.
import type { Action, Button } from "../src/messages";
import { post } from "./host";

export { visible } from "../src/text";

export type Child = Node | string | false | undefined;

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = "",
  ...children: Child[]
) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children) if (child) element.append(child);
  return element;
}

export function fill(element: Element, children: Child[]): void {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

const drawnFrom = new WeakMap<Element, string>();

/** Fills an element only if what it shows has changed, since that takes the focus off its buttons. */
export function refill(element: Element, shown: unknown, draw: () => Child[]): void {
  const key = JSON.stringify([shown]);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  fill(element, draw());
}

/** Sets an element's text, and hides it if there is none. */
export function label(element: HTMLElement, text: string | false | undefined): void {
  if (element.textContent !== (text || "")) element.textContent = text || "";
  element.hidden = !text;
}

/** Lets a long path wrap between its parts, and not within a word. */
export function breakable(text: string): Child[] {
  return text.split(/(?<=[/_])/).flatMap((part, index) => [index > 0 && h("wbr"), part]);
}

export function icon(name: string): HTMLElement {
  return Object.assign(h("span", `codicon codicon-${name}`), { ariaHidden: "true" });
}

export function spinner(): HTMLElement {
  return icon("loading codicon-modifier-spin");
}

export function button(className: string, action: Action | (() => void), ...children: Child[]) {
  const element = h("button", className, ...children);
  element.onclick = (event) => {
    event.preventDefault(); // inside a summary, a click would also fold it
    // The second half of a double click must not press what has taken this button's place.
    if (event.detail > 1 || element.ariaDisabled === "true") return;
    if (typeof action === "function") action();
    else post(action);
  };
  return element;
}

/** Unlike `disabled`, this leaves the focus on the button. */
export function enable(element: HTMLElement, isEnabled: boolean): void {
  element.ariaDisabled = isEnabled ? null : "true";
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

export function note(level: string, ...children: Child[]): HTMLElement {
  return h("div", `note ${level}`, icon(level), h("div", "", ...children));
}

export function link(offer: Button | false | undefined): Child {
  return offer && button("link", offer.action, offer.label);
}

/** The only live region. It tells of what needs the user, and never reads a stream aloud. */
export const announcer = Object.assign(h("div", "unseen"), { role: "status" });

export function announce(text: string): void {
  fill(announcer, [h("div", "", text)]); // a new node, so that the same words are said again
}
