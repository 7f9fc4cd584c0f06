import type { ImageAttachment } from "lurus-client";
import type { Action, State, Words } from "../src/messages";
import { button, enable, h, icon, label, refill, titled } from "./dom";
import { post } from "./host";
import { Drafts } from "./state/drafts";
import {
  actionFor,
  edited,
  EMPTY,
  hasText,
  isEmpty,
  purpose,
  type Draft,
  type Purpose,
  type Situation,
} from "./state/keys";
import { Suggestions } from "./suggestions";

const PLACEHOLDERS: Record<Purpose, string> = {
  prompt: "Ask lurus. @ for files, / for commands",
  steer: "Steer lurus, or press Esc to stop it",
  denial: "Ctrl+Enter allows, Esc denies, or say what to do instead",
  answer: "Type an answer",
};
const PURPOSES: Record<Purpose, string> = {
  prompt: "",
  steer: "Enter steers the running prompt",
  denial: "Enter denies the request, with these words",
  answer: "Enter answers the question",
};
const BESIDE_A_CARD = "Enter steers, and leaves the request open";
const CONFIRM_KEY = navigator.userAgent.includes("Mac") ? "Cmd" : "Ctrl";

/** The box in which the user types, with its completions, context and pickers. */
export class Composer {
  readonly drafts = new Drafts(sessionStorage, (chat, text) => post({ type: "typed", text }, chat));
  readonly box = Object.assign(h("textarea"), { rows: 1, ariaLabel: "Message" });
  readonly suggestions = new Suggestions(this.box, () => this.#typed());
  readonly element: HTMLElement;
  readonly #purpose = Object.assign(h("div", "purpose"), { id: "purpose", ariaLive: "polite" });
  readonly #context = button("chip", () => this.#toggleContext());
  readonly #pasted = h("span");
  readonly #mode = button("quiet", { type: "mode" });
  readonly #model = button("quiet model", { type: "model" });
  readonly #send = titled(
    button("primary", () => this.#submit(), icon("arrow-up")),
    "Send",
  );
  readonly #stop = titled(button("secondary", { type: "stop" }, icon("debug-stop")), "Stop");
  /** Pasted images are in the draft at once, and get their data a moment later. */
  readonly #readings = new Set<Promise<void>>();
  #state: State | undefined;
  #isReplacing = false;

  constructor(
    meter: HTMLElement,
    private readonly onSent: () => void,
  ) {
    const pickers = h("span", "pickers", this.#mode, this.#model, meter);
    this.element = h(
      "div",
      "composer",
      this.suggestions.element,
      h("div", "chips", this.#context, this.#pasted),
      this.box,
      this.#purpose,
      h("footer", "", pickers, this.#stop, this.#send),
    );
    this.box.setAttribute("aria-describedby", this.#purpose.id);
    this.box.onbeforeinput = () => {
      const { selectionStart, selectionEnd, value } = this.box;
      this.#isReplacing = selectionEnd - selectionStart === value.length;
    };
    this.box.oninput = () => this.#typed();
    this.box.onpaste = ({ clipboardData }) => this.#paste([...(clipboardData?.files ?? [])]);
    this.#mode.title = "Choose the mode";
    this.#context.title = "Whether this goes with your message";
    this.#context.ariaPressed = "true";
    this.#stop.hidden = this.#context.hidden = this.#mode.hidden = this.#model.hidden = true;
  }

  get situation(): Situation | undefined {
    const [state, withContext] = [
      this.#state,
      !this.#context.hidden && this.#context.ariaPressed === "true",
    ];
    return state && { state, draft: this.#draft, withContext };
  }

  update(state: State): void {
    const early = this.#state ? "" : this.box.value; // typed before the first state came
    if (state.chat !== this.#state?.chat) this.suggestions.close();
    this.#state = state;
    if (early) this.drafts.giveBack(state.chat, { text: early, images: [] });
    this.draw();
  }

  draw(): void {
    const { situation } = this;
    if (!situation || !this.#state) return;
    const { session, busy, context, asks } = this.#state;
    const { draft } = situation;
    const use = purpose(situation);
    if (this.box.value !== draft.text) this.box.value = draft.text;
    this.box.placeholder = PLACEHOLDERS[use].replace("Ctrl", CONFIRM_KEY);
    const says = use === "steer" && asks.length > 0 ? BESIDE_A_CARD : PURPOSES[use];
    const shown = !isEmpty(draft) && (hasText(draft) ? says : "Add some words to send the image");
    refill(this.#purpose, shown, () => [shown]);
    this.element.dataset.purpose = use;
    label(this.#mode, session?.mode);
    label(this.#model, session?.model.replace(/^.*\//, ""));
    label(this.#context, use === "prompt" && context); // the editor goes only with a prompt
    this.#model.title = `Choose the model (now ${session?.model})`;
    enable(this.#send, Boolean(session));
    if (!busy && this.#stop.matches(":focus")) this.box.focus();
    this.#stop.hidden = !busy;
    refill(this.#pasted, draft.images.length, () =>
      draft.images.map((_, index) => {
        const chip = button(
          "chip",
          () => this.#removeImage(index),
          `Image ${index + 1} `,
          icon("close"),
        );
        return Object.assign(chip, { title: "Remove this image" });
      }),
    );
  }

  /** Posts an action, and empties the box if the action carries its words. */
  act(action: Action | undefined): void {
    const chat = this.#state?.chat;
    if (!action || chat === undefined) return;
    if (!("words" in action)) return post(action);
    if (this.#readings.size === 0) post(action);
    else void Promise.all(this.#readings).then(() => post(action, chat));
    this.drafts.set(chat, EMPTY);
    this.suggestions.close();
    this.draw();
    this.onSent();
  }

  get #draft(): Draft {
    return this.#state ? this.drafts.get(this.#state.chat) : EMPTY;
  }

  #submit(): void {
    this.act(this.situation && actionFor("submit", this.situation));
    this.box.focus();
  }

  #typed(): void {
    // Typing over all that the box held begins new words.
    const before = this.#isReplacing ? { ...this.#draft, text: "" } : this.#draft;
    this.#isReplacing = false;
    this.#edit({ text: this.box.value }, before);
    if (this.#state?.session) this.suggestions.request();
  }

  #edit(change: Partial<Words>, before = this.#draft): void {
    if (!this.#state) return;
    const { chat, asks } = this.#state;
    this.drafts.set(chat, edited(before, { ...before, ...change }, asks[0]));
    this.draw();
  }

  #toggleContext(): void {
    this.#context.ariaPressed = String(this.#context.ariaPressed !== "true");
  }

  #removeImage(index: number): void {
    this.#edit({ images: this.#draft.images.filter((_, each) => each !== index) });
    this.box.focus();
  }

  #paste(files: File[]): void {
    const chat = this.#state?.chat;
    for (const file of files) {
      if (chat === undefined || !/^image\/(png|jpeg|gif|webp)$/.test(file.type)) continue;
      const mediaType = file.type as ImageAttachment["mediaType"];
      const image: ImageAttachment = { type: "image", mediaType, data: "" };
      this.#edit({ images: [...this.#draft.images, image] });
      const reading = base64(file).then((data) => {
        image.data = data;
        this.#readings.delete(reading);
        const draft = this.drafts.get(chat);
        this.drafts.set(chat, { ...draft, images: [...draft.images] }); // stores the data too
      });
      this.#readings.add(reading);
    }
  }
}

function base64(file: File): Promise<string> {
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onloadend = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.readAsDataURL(file);
  });
}
