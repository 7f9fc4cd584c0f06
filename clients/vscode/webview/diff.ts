import type { FileChange, LineRun } from "lurus-client";
import { counted } from "../src/text";
import { button, h, visible, type Child } from "./dom";

const LINES_AT_FIRST = 300;
const LINES_ON_REQUEST = 2000;
const SIGNS = { context: " ", added: "+", removed: "-" };

interface Line {
  style: string;
  text: string;
}

/**
 * Draws a file's diff. Every hunk has its heading, with whatever `control` gives for it. Lines beyond
 * the first few hundred wait behind a button that counts them.
 */
export function diff({ hunks }: FileChange, control?: () => Node): HTMLElement {
  let room = LINES_AT_FIRST;
  const parts = hunks.flatMap((runs) => {
    const lines = runs.flatMap(linesOf);
    const place = `Line ${Math.max(runs[0]?.newLine ?? 1, 1)}`;
    const shown = rows(lines, Math.max(room, 0));
    room -= lines.length;
    return [h(control ? "label" : "div", "hunk", control?.(), place), ...shown];
  });
  const element = h("pre", "diff");
  for (const part of parts) element.append(part);
  return element;
}

export function lineCounts({ added, removed }: { added?: number; removed?: number }): Child {
  if (!added && !removed) return undefined;
  return h(
    "span",
    "counts",
    h("span", "plus", `+${added}`),
    " ",
    h("span", "minus", `−${removed}`),
  );
}

function rows(lines: Line[], count: number): HTMLElement[] {
  const shown = lines.slice(0, count).map(({ style, text }) => h("div", style, visible(text)));
  const rest = lines.slice(count);
  if (rest.length === 0) return shown;
  const unfold = () => {
    const next = rows(rest, LINES_ON_REQUEST);
    more.replaceWith(...next);
    if (next[0]) Object.assign(next[0], { tabIndex: -1 }).focus({ preventScroll: true });
  };
  const more = h("div", "", button("link", unfold, `Show ${counted(rest.length, "more line")}`));
  return [...shown, more];
}

function linesOf({ kind, text }: LineRun): Line[] {
  const lines = text.replace(/\r?\n$/, "").split(/\r?\n/);
  const shown = lines.map((line) => ({ style: kind, text: SIGNS[kind] + line }));
  if (text.endsWith("\n")) return shown;
  return [...shown, { style: "dim", text: "\\ No newline at end of file" }];
}
