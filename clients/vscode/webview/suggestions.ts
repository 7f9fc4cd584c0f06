import type { Suggestion } from "../src/messages";
import { fill, h } from "./dom";
import { post } from "./host";
import { completion, offered, wordAt, type Offer } from "./state/keys";

const NONE = offered("", []);

/** The list that completes an `@path` or a `/command` in the box. */
export class Suggestions {
  readonly element = Object.assign(h("div", "suggestions"), {
    id: "suggestions",
    role: "listbox",
    ariaLabel: "Completions",
    tabIndex: -1,
  });
  #offer = NONE;

  constructor(
    private readonly box: HTMLTextAreaElement,
    private readonly onAccept: () => void,
  ) {
    box.setAttribute("aria-controls", this.element.id);
    box.ariaAutoComplete = "list";
    box.onblur = () => this.close();
    this.element.onmousedown = (event) => event.preventDefault(); // the box keeps the focus
  }

  /** Asks for the completions of the word at the caret. */
  request(): void {
    const word = this.#word();
    this.close();
    if (word) post({ type: "complete", word });
  }

  show(word: string, suggestions: Suggestion[]): void {
    if (word === this.#word()) this.#draw(offered(word, suggestions));
  }

  close(): void {
    this.#draw(NONE);
  }

  /** Returns whether the key was the list's. */
  press(event: KeyboardEvent): boolean {
    if (this.#offer.word !== this.#word()) this.close(); // the caret has moved away
    const result = completion(event, this.#offer);
    if (!result) return false;
    if (result === "close") this.close();
    else if ("accept" in result) this.#accept(result.accept);
    else this.#draw({ ...this.#offer, chosen: result.choose });
    return true;
  }

  #word(): string | undefined {
    return wordAt(this.box.value.slice(0, this.box.selectionStart));
  }

  #accept({ insert }: Suggestion): void {
    const end = this.box.selectionStart;
    this.box.setRangeText(`${insert} `, end - (this.#word()?.length ?? 0), end, "end");
    this.onAccept();
  }

  #draw(offer: Offer): void {
    this.#offer = offer;
    const rows = offer.suggestions.map((suggestion, index) => {
      const hint = index === (offer.chosen ?? 0) && h("span", "dim", "Tab");
      const row = h(
        "div",
        "row",
        suggestion.label,
        h("span", "subject dim", suggestion.detail),
        hint,
      );
      return Object.assign(row, {
        id: `suggestion-${index}`,
        role: "option",
        ariaSelected: String(index === offer.chosen),
        onclick: () => this.#accept(suggestion),
      });
    });
    fill(this.element, rows);
    const chosen = rows[offer.chosen ?? -1];
    if (chosen) this.box.setAttribute("aria-activedescendant", chosen.id);
    else this.box.removeAttribute("aria-activedescendant");
    chosen?.scrollIntoView({ block: "nearest" });
  }
}
