import { h } from "./dom";
import { forgetEndings } from "./ending";
import { nameOf, widgetFor, type Surroundings, type Widget } from "./items";
import type { Item } from "./state/transcript";

const PAGE_ITEMS = 30;
/** The last pages are always drawn, so that the end of the chat is where it seems to be. */
const LIVE_PAGES = 2;

/**
 * Draws a transcript in pages. An earlier page is an empty box of a guessed height until it comes near
 * the eye, so a chat of any length opens as fast as a short one.
 */
export class TranscriptView {
  readonly element = h("div", "transcript");
  readonly #pages: HTMLElement[] = [];
  readonly #widgets = new Map<Item, Widget>();
  readonly #calls = new Map<string, Widget>();
  readonly #around: Surroundings;
  readonly #nearness: IntersectionObserver;

  constructor(
    private readonly items: Item[],
    scroller: HTMLElement,
    around: Omit<Surroundings, "draw">,
  ) {
    this.#around = { ...around, draw: (item) => this.#draw(item) };
    this.#nearness = new IntersectionObserver(
      (sightings) => {
        for (const { target, isIntersecting } of sightings)
          if (isIntersecting) this.#fill(this.#pages.indexOf(target as HTMLElement));
      },
      { root: scroller, rootMargin: "150% 0px" },
    );
  }

  update(changed: Set<Item>, printingCalls: Set<string>): void {
    for (const item of changed) this.#widgets.get(item)?.update?.();
    for (const id of printingCalls) this.#calls.get(id)?.update?.();
    const known = this.#pages.length;
    while (this.#pages.length * PAGE_ITEMS < this.items.length) {
      const page = this.element.appendChild(h("div", "page"));
      this.#pages.push(page);
      this.#pages.at(-1 - LIVE_PAGES)?.classList.add("earlier");
      this.#nearness.observe(page);
    }
    // A page that was begun is completed, even if a burst has left it far behind.
    if (known > 0) this.#fill(known - 1);
    for (let back = LIVE_PAGES; back > 0; back--) this.#fill(this.#pages.length - back);
  }

  /** Returns the next item's element in that direction. From nowhere, it is the first or the last. */
  neighbour(from: HTMLElement | undefined, step: 1 | -1): HTMLElement | undefined {
    const start = from ? Number(from.dataset.index) : step > 0 ? -1 : this.items.length;
    for (let index = start + step; this.items[index]; index += step) {
      const page = Math.floor(index / PAGE_ITEMS);
      this.#fill(page);
      const element = this.#pages[page]?.children[index % PAGE_ITEMS] as HTMLElement;
      if (element.textContent) return element;
    }
    return undefined;
  }

  dispose(): void {
    this.#nearness.disconnect();
    forgetEndings();
  }

  #fill(number: number): void {
    const page = this.#pages[number];
    if (!page) return;
    this.#nearness.unobserve(page);
    const first = number * PAGE_ITEMS + page.childElementCount;
    for (const [offset, item] of this.items.slice(first, (number + 1) * PAGE_ITEMS).entries()) {
      const element = this.#draw(item);
      element.classList.add("item");
      element.dataset.index = String(first + offset);
      page.append(
        Object.assign(element, { role: "article", ariaLabel: nameOf(item), tabIndex: -1 }),
      );
    }
  }

  #draw(item: Item): HTMLElement {
    const widget = widgetFor(item, this.#around);
    this.#widgets.set(item, widget);
    if (item.type === "call") this.#calls.set(item.id, widget);
    widget.update?.();
    return widget.element;
  }
}
