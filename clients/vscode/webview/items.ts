// Draws each kind of item of the transcript.
import type { AttachmentEntry } from "lurus-client";
import { CallWidget } from "./call";
import { button, h, icon, link, note, titled, visible } from "./dom";
import { endingWidget } from "./ending";
import { Markdown } from "./markdown";
import type { Item, Message, Speech } from "./state/transcript";

export interface Widget {
  readonly element: HTMLElement;
  /** Catches up with its item. It is also called once at the start. */
  update?(): void;
}

/** What an item needs to know beyond itself. */
export interface Surroundings {
  cwd(): string;
  outputOf(toolUseId: string): string | undefined;
  draw(item: Item): HTMLElement;
}

const FOLDED_VOICES: Partial<Record<Speech["voice"], string>> = {
  thinking: "Thinking",
  draft: "Draft",
};

export function widgetFor(item: Item, around: Surroundings): Widget {
  switch (item.type) {
    case "message":
      return { element: message(item) };
    case "dropped":
      return { element: unsent(item.text, "The model never saw this", "dropped") };
    case "speech":
      return speechWidget(item);
    case "call":
      return new CallWidget(item, around);
    case "note":
      return { element: h("div", "", note(item.level, item.text, " ", link(item.button))) };
    case "ending":
      return endingWidget(item);
  }
}

/** Returns the name by which a screen reader tells the items apart. */
export function nameOf(item: Item): string {
  switch (item.type) {
    case "message":
    case "dropped":
      return "You";
    case "speech":
      return FOLDED_VOICES[item.voice] ?? "lurus";
    case "call":
      return item.name;
    case "note":
      return "Note";
    case "ending":
      return "Outcome";
  }
}

/** Draws words of the user's that the model has not seen. */
export function unsent(text: string, why: string, className = ""): HTMLElement {
  const bubble = h(
    "div",
    `user unsent ${className}`,
    h("div", "words", text),
    h("small", "dim", why),
  );
  return h("div", "", bubble);
}

function message({ text, steer, shell, promptNumber, attachments = [] }: Message): HTMLElement {
  const rewind = button("quiet", { type: "rewind", promptNumber }, icon("discard"));
  const fork = button("quiet", { type: "forkBefore", promptNumber }, icon("repo-forked"));
  const actions = h(
    "span",
    "actions",
    titled(rewind, "Take back this prompt and all after it"),
    titled(fork, "Fork the chat before this prompt"),
  );
  const words = h("div", "words", shell ? h("code", "", `!${text}`) : text);
  const chips = h("div", "chips", ...attachments.map(chip));
  return h("div", "", h("div", "user", words, chips, !steer && actions));
}

function chip({ type, path, name, startLine, endLine }: AttachmentEntry): HTMLElement {
  if (!path) return h("span", "chip", name ?? type);
  const range = startLine && endLine && endLine > startLine ? `-${endLine}` : "";
  const place = startLine ? `${path}:${startLine}` : path;
  const open = button("chip", { type: "openFile", path: place }, visible(place + range));
  return Object.assign(open, { title: visible(place + range) });
}

function speechWidget(speech: Speech): Widget {
  const markdown = new Markdown();
  const title = FOLDED_VOICES[speech.voice];
  const body = title
    ? h("details", "call dim", h("summary", "", icon("lightbulb"), title), markdown.element)
    : markdown.element;
  const element = h("div", "", body);
  let count = 0;
  function update(): void {
    if (speech.isVoid) return body.remove();
    markdown.append(speech.fragments.slice(count).join(""), speech.isWhole);
    count = speech.fragments.length;
  }
  return { element, update };
}
