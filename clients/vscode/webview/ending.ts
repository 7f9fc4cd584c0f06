// How a prompt ended, and what it changed.
import type { Failure } from "lurus-client";
import { counted } from "../src/text";
import { lineCounts } from "./diff";
import { breakable, button, h, icon, link, note, refill, titled, visible, type Child } from "./dom";
import { post } from "./host";
import type { Widget } from "./items";
import { adviceFor } from "./state/advice";
import { needsDetails, summarise, type FileRow, type Summary } from "./state/changes";
import type { Ending } from "./state/transcript";

const MAX_FILES = 100;
const CERTAINTIES = { doubtful: "Doubtful", unknown: "Unknown" };
const MARKS = {
  added: { letter: "A", word: "Added" },
  modified: { letter: "M", word: "Changed" },
  deleted: { letter: "D", word: "Deleted" },
};

const unseen = new WeakMap<Element, Ending>();
const sight = new IntersectionObserver((sightings) => {
  for (const { target, isIntersecting } of sightings) {
    const ending = unseen.get(target);
    if (!ending || !isIntersecting || !target.isConnected) continue;
    sight.unobserve(target);
    if (needsDetails(ending)) post({ type: "describeChanges", promptNumber: ending.promptNumber });
  }
});

/** Stops watching the endings of a chat that is no longer shown. */
export function forgetEndings(): void {
  sight.disconnect();
}

export function endingWidget(ending: Ending): Widget {
  const { status, error } = ending.done;
  const changes = h("div");
  const verdict = status === "cancelled" ? note("info", "Stopped.") : error && failureNote(error);
  const element = h("div", "", verdict ?? undefined, changes);
  if (needsDetails(ending)) {
    unseen.set(element, ending);
    sight.observe(element);
  }
  function update(): void {
    const summary = summarise(ending);
    const focused = [...changes.querySelectorAll("button")].findIndex((each) =>
      each.matches(":focus"),
    );
    refill(changes, summary, () => [changesCard(summary, ending.promptNumber)]);
    changes.querySelectorAll("button")[focused]?.focus();
  }
  return { element, update };
}

/** Says it in a line, for a screen reader. */
export function verdictOf({ status, error, changedFiles }: Ending["done"]): string {
  if (status === "cancelled") return "Stopped.";
  if (error) return `Failed. ${adviceFor(error)?.cause ?? error.message}`;
  return changedFiles.length > 0 ? `Done. ${counted(changedFiles.length)} changed.` : "Done.";
}

function failureNote(error: Failure): HTMLElement {
  const advice = adviceFor(error);
  if (!advice) return note("error", error.message);
  const { cause, remedy, button, needsMessage = false } = advice;
  const message = [error.message, error.cause?.message].filter(Boolean).join("\n");
  const details = h("details", "more", h("summary", "", "Details"), message);
  details.open = needsMessage;
  return note("error", `${cause} ${remedy}`.trim(), " ", link(button), details);
}

function changesCard(summary: Summary, promptNumber: number): Child {
  const { count, certain, uncertain, ignoredPaths } = summary;
  const ignored = ignoredList(ignoredPaths);
  if (count + uncertain.length === 0) return ignored;
  const head = h(
    "header",
    "",
    h("b", "", count > 0 ? `${counted(count)} changed` : "No certain change"),
    lineCounts(summary),
    h(
      "span",
      "actions",
      count > 0 &&
        button("quiet", { type: "review", promptNumber }, icon("diff-multiple"), "Review"),
      button("quiet", { type: "rewind", promptNumber }, icon("discard"), "Rewind"),
    ),
  );
  const groups = uncertain.map(({ certainty, reason, files }) => {
    const why = h("p", "dim", h("b", "", `${CERTAINTIES[certainty]}: `), visible(reason));
    return h("div", certainty, why, ...rows(files, promptNumber));
  });
  const files = h("div", "files", h("div", "certain", ...rows(certain, promptNumber)), ...groups);
  return h("section", "card changes", head, files, ignored);
}

function ignoredList(paths: string[]): Child {
  if (paths.length === 0) return undefined;
  return h(
    "details",
    "more ignored",
    h("summary", "", `${counted(paths.length, "ignored path")} changed`),
    h("p", "", "Git ignores these, so Review and Rewind leave them out."),
    ...paths.map((path) => h("div", "", visible(path))),
  );
}

function rows(files: FileRow[], promptNumber: number): Child[] {
  const more = files.length - MAX_FILES;
  const shown = files.slice(0, MAX_FILES).map((file) => row(file, promptNumber));
  return [...shown, more > 0 && h("div", "dim", `and ${more} more`)];
}

function row(file: FileRow, promptNumber: number): HTMLElement {
  const { path, change, canReview } = file;
  const name = h("span", "path", ...breakable(visible(path)));
  if (!canReview) return h("div", "file", icon("question"), name);
  const mark = h("span", `change ${change ?? ""}`, change && MARKS[change].letter);
  if (change) Object.assign(titled(mark, MARKS[change].word), { role: "img" });
  return button("quiet file", { type: "review", promptNumber, path }, mark, name, lineCounts(file));
}
