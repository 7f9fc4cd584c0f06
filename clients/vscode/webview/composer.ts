import type { ImageAttachment } from "lurus-client";
import type { State, Suggestion } from "../src/messages";
import { button, fill, h, icon, titled, vscode } from "./dom";

/** The box in which the user types, with its completions, context and pickers. */
export class Composer {
  readonly meter = h("span", "slot");
  readonly #box = Object.assign(h("textarea"), { rows: 1, ariaLabel: "Message" });
  readonly #list = Object.assign(h("div", "suggestions"), { id: "suggestions", role: "listbox" });
  readonly #context = button("chip", () => this.#toggleContext());
  readonly #pasted = h("span");
  readonly #mode = button("quiet", { type: "mode" });
  readonly #model = button("quiet model", { type: "model" });
  readonly #send = titled(
    button("primary", () => this.#submit(), icon("arrow-up")),
    "Send",
  );
  readonly #stop = titled(button("secondary", { type: "stop" }, icon("debug-stop")), "Stop");
  readonly element = h(
    "div",
    "composer",
    this.#list,
    h("div", "chips", this.#context, this.#pasted),
    this.#box,
    h("footer", "", this.#mode, this.#model, this.meter, this.#stop, this.#send),
  );
  #state: State | undefined;
  #images: ImageAttachment[] = [];
  #suggestions: Suggestion[] = [];
  #chosen = 0;

  constructor() {
    this.#box.setAttribute("aria-controls", this.#list.id);
    this.#box.oninput = () => this.#changed();
    this.#box.onkeydown = (event) => {
      if (event.isComposing || !this.#press(event)) return;
      event.preventDefault();
      event.stopPropagation();
    };
    this.#box.onpaste = (event) => this.#paste(event);
    this.#box.onblur = () => this.#offer([]);
    this.#mode.title = "Choose the mode";
    this.#context.title = "Whether this goes with your message";
    this.#context.ariaPressed = "true";
  }

  update(state: State): void {
    const { session, busy, context, asks } = (this.#state = state);
    label(this.#mode, session?.mode);
    label(this.#model, session?.model.replace(/^.*\//, ""));
    label(this.#context, busy ? undefined : context); // a steer takes text alone
    this.#model.title = `Choose the model (now ${session?.model})`;
    this.#send.disabled = !session;
    this.#stop.hidden = !busy;
    const onAsk =
      asks[0]?.type === "question_request"
        ? "Type an answer"
        : "Ctrl+Enter allows, Esc denies, or say what to do instead";
    const usual = busy
      ? "Steer lurus, or press Esc to stop it"
      : "Ask lurus. @ for files, / for commands";
    this.#box.placeholder = asks[0] && session ? onAsk : usual;
  }

  focus(): void {
    this.#box.focus();
  }

  /** Puts text back into the box, beside whatever has been typed since. */
  restore(text: string): void {
    this.#box.value = [this.#box.value, text].filter(Boolean).join("\n\n");
    vscode.postMessage({ type: "typed", text: this.#box.value });
  }

  suggest(word: string, suggestions: Suggestion[]): void {
    if (word === this.#word()) this.#offer(suggestions);
  }

  /** Returns whether the key was ours. */
  #press({ key, shiftKey, ctrlKey, metaKey }: KeyboardEvent): boolean {
    const suggestion = this.#suggestions[this.#chosen];
    const count = this.#suggestions.length;
    if (suggestion && (key === "ArrowDown" || key === "ArrowUp")) {
      this.#offer(
        this.#suggestions,
        (this.#chosen + (key === "ArrowDown" ? 1 : count - 1)) % count,
      );
    } else if (
      suggestion &&
      (key === "Tab" || (key === "Enter" && suggestion.insert !== this.#word()))
    ) {
      this.#accept(suggestion);
    } else if (suggestion && key === "Escape") {
      this.#offer([]);
    } else if (key === "Enter" && !shiftKey && !ctrlKey && !metaKey) {
      this.#submit();
    } else {
      return false;
    }
    return true;
  }

  #submit(): void {
    const text = this.#box.value.trim();
    if (!text || !this.#state?.session) return;
    const images = this.#state.busy ? [] : this.#images.splice(0);
    vscode.postMessage({
      type: "send",
      text,
      images,
      withContext: this.#context.ariaPressed === "true",
    });
    this.#box.value = "";
    this.#changed();
    this.#drawImages();
    this.element.dispatchEvent(new Event("sent"));
  }

  #changed(): void {
    vscode.postMessage({ type: "typed", text: this.#box.value });
    const word = this.#word();
    this.#offer([]);
    if (word && this.#state?.session) vscode.postMessage({ type: "complete", word });
  }

  /** The `@path`, or the leading `/command`, that ends at the caret. */
  #word(): string | undefined {
    return /^\/\S*$|(?<=^|\s)@\S*$/.exec(this.#box.value.slice(0, this.#box.selectionStart))?.[0];
  }

  #accept({ insert }: Suggestion): void {
    const end = this.#box.selectionStart;
    this.#box.setRangeText(`${insert} `, end - (this.#word()?.length ?? 0), end, "end");
    this.#changed();
  }

  #offer(suggestions: Suggestion[], chosen = 0): void {
    [this.#suggestions, this.#chosen] = [suggestions, chosen];
    const rows = suggestions.map((suggestion, index) =>
      Object.assign(
        h("div", "row", suggestion.label, h("span", "subject dim", suggestion.detail)),
        {
          id: `suggestion-${index}`,
          role: "option",
          ariaSelected: String(index === chosen),
          onmousedown: (event: MouseEvent) => {
            event.preventDefault(); // the box keeps the focus
            this.#accept(suggestion);
          },
        },
      ),
    );
    fill(this.#list, rows);
    this.#box.setAttribute("aria-activedescendant", rows[chosen]?.id ?? "");
    rows[chosen]?.scrollIntoView({ block: "nearest" });
  }

  #toggleContext(): void {
    this.#context.ariaPressed = String(this.#context.ariaPressed !== "true");
  }

  #paste({ clipboardData }: ClipboardEvent): void {
    for (const file of clipboardData?.files ?? []) {
      if (!/^image\/(png|jpeg|gif|webp)$/.test(file.type)) continue;
      const reader = new FileReader();
      reader.onload = () => {
        const data = String(reader.result).split(",")[1] ?? "";
        this.#images.push({
          type: "image",
          mediaType: file.type as ImageAttachment["mediaType"],
          data,
        });
        this.#drawImages();
      };
      reader.readAsDataURL(file);
    }
  }

  #drawImages(): void {
    const remove = (index: number) => () => {
      this.#images.splice(index, 1);
      this.#drawImages();
    };
    fill(
      this.#pasted,
      this.#images.map((_, index) =>
        button("chip", remove(index), `Image ${index + 1}`, icon("close")),
      ),
    );
  }
}

function label(element: HTMLElement, text: string | undefined): void {
  if (element.textContent !== text) element.textContent = text ?? "";
  element.hidden = !text;
}
