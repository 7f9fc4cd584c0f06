// How the chat is moved through: by following its end, and by the keyboard.
import type { TranscriptView } from "./transcript";

const CONTROLS = "a, button, summary, pre, table, .files";
const BOXES = "pre, table, .files";

/** Keeps the end in sight until the user scrolls up, and again once they are back at it. */
export class Follower {
  #isFollowing = true;
  #lastTop = 0;

  constructor(private readonly scroller: HTMLElement) {
    scroller.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = scroller;
      const isAtEnd = scrollHeight - scrollTop - clientHeight < 8;
      this.#isFollowing = isAtEnd || (this.#isFollowing && scrollTop >= this.#lastTop);
      this.#lastTop = scrollTop;
    };
    const observer = new ResizeObserver(() => this.#isFollowing && this.follow());
    for (const element of [scroller, ...scroller.children]) observer.observe(element);
  }

  follow(): void {
    this.#isFollowing = true;
    this.scroller.scrollTop = this.scroller.scrollHeight;
    this.#lastTop = this.scroller.scrollTop;
  }

  stay(): void {
    this.#isFollowing = false;
  }
}

/**
 * Makes a transcript of any length a single tab stop. The arrows, Home and End move among its items,
 * and Tab reaches the controls of the item that has the focus.
 */
export function addKeys(scroller: HTMLElement, history: HTMLElement, view: () => TranscriptView) {
  let current: HTMLElement | undefined;

  new MutationObserver((records) => {
    for (const { addedNodes } of records)
      for (const node of addedNodes) if (node instanceof HTMLElement) setStops(node, false);
  }).observe(history, { childList: true, subtree: true });

  scroller.addEventListener("focusin", ({ target }) => {
    const item = (target as HTMLElement).closest<HTMLElement>(".item") ?? undefined;
    if (current && current !== item) setStops(current, false);
    current = item;
  });

  scroller.addEventListener("keydown", (event) => {
    const target = event.target as HTMLElement;
    if (event.key === "Tab" && current) return setStops(current, true);
    if (event.shiftKey || event.altKey || target.matches(BOXES)) return; // a box scrolls itself
    if (target !== scroller && !current) return;
    const next = destination(event.key);
    if (!next) return;
    event.preventDefault();
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: next.offsetHeight > scroller.clientHeight ? "start" : "nearest" });
  });

  function destination(key: string): HTMLElement | undefined {
    if (key === "Home" || key === "End")
      return view().neighbour(undefined, key === "Home" ? 1 : -1);
    if (key !== "ArrowUp" && key !== "ArrowDown") return undefined;
    const { top, bottom } = scroller.getBoundingClientRect();
    const isInSight = (element: Element) => {
      const box = element.getBoundingClientRect();
      return box.height > 0 && box.bottom > top && box.top < bottom;
    };
    if (current && isInSight(current)) return view().neighbour(current, key === "ArrowUp" ? -1 : 1);
    const pages = [...history.querySelectorAll(".page")].filter(isInSight);
    const items = pages.flatMap((page) => [...page.children]).filter(isInSight);
    return items.at(key === "ArrowUp" ? -1 : 0) as HTMLElement | undefined;
  }
}

function setStops(root: HTMLElement, areStops: boolean): void {
  const inner = root.querySelectorAll<HTMLElement>(CONTROLS);
  for (const control of root.matches(CONTROLS) ? [root, ...inner] : inner)
    control.tabIndex = areStops && (!control.matches(BOXES) || overflows(control)) ? 0 : -1;
}

function overflows(box: HTMLElement): boolean {
  return box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth;
}
