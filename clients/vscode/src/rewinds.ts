// Rewinds, applies and undoing them: what the user is asked before, and told after.
import type { Rewound, Session, UndoEntry } from "lurus-client";
import * as vscode from "vscode";
import type { Chat } from "./chat";
import type { Button, Entry } from "./messages";
import { byReason, counted, visible } from "./text";

const MAX_NAMES = 10;
const HEAD_MOVED = "Git's HEAD has moved since. Only files go back, and the commits stay.";
const MAX_REMINDERS = 3;

/** Rewinds or undoes, if the user agrees. Returns the prompt that was taken back, or "". */
export async function takeBack(chat: Chat, target: Parameters<Session["rewind"]>[0]) {
  const session = await chat.ready();
  const preview = (force: boolean) => session.rewind({ ...target, force, dryRun: true });
  const later = chat.timeline.entries.filter(
    (entry) => entry.type === "accepted" && entry.promptNumber > (target.promptNumber ?? Infinity),
  );
  const force = await confirm(preview, target.undo ? "Undo" : "Rewind", later.length);
  if (force === undefined) return "";
  requireIdle(chat); // another window may have sent a prompt, which the preview knew nothing of
  const result = await session.rewind({ ...target, force });
  await chat.reload(result.undoNumber);
  chat.add({ ...result, type: "size" });
  chat.add(report(result));
  return result.text;
}

/** Merges a worktree's changes into the checkout, whole or not at all. */
export async function apply(chat: Chat): Promise<void> {
  const applied = await chat.during((await chat.ready()).apply());
  const { files, deleted, keptPaths, otherRefs, undoNumber } = applied;
  const lines = [
    files.length > 0 ? `Applied: ${counted(files.length)} changed.` : "There is nothing to apply.",
    ...listed("Written", without(files, deleted)),
    ...listed("Deleted", deleted),
    ...listed("Your work was kept, though a stash or a switch took it away", keptPaths),
    ...listed("Not applied, since it is only in a stash or a branch", otherRefs),
  ];
  chat.add(note(lines.join("\n"), undoNumber ?? undefined));
}

export function requireIdle(chat: Chat): void {
  if (chat.isBusy)
    throw new Error("lurus is still working. Stop it first, or wait for its answer.");
}

/**
 * Asks unless only the last prompt's edits go back. Returns whether to force, or undefined if the
 * user gives up.
 */
async function confirm(
  preview: (force: boolean) => Promise<Rewound>,
  verb: "Rewind" | "Undo",
  laterPrompts: number,
): Promise<boolean | undefined> {
  const plan = await preview(false);
  const { byCommands, deleted, skipped, restored } = plan;
  const lines = [
    ...(laterPrompts > 0 ? [`This also takes back ${counted(laterPrompts, "later prompt")}.`] : []),
    ...listed("Changed by commands, and taken back", byCommands),
    ...listed("To be deleted", deleted),
    ...leftAlone(plan),
  ];
  if (lines.length === 0) return false;
  const forced = skipped.length > 0 ? await preview(true) : plan;
  const [taken, gone] = [without(forced.restored, restored), without(forced.deleted, deleted)];
  lines.push(
    ...listed("Forcing also overwrites", without(taken, gone)),
    ...listed("Forcing also deletes", gone),
    "This can be undone.",
  );
  const choice = await vscode.window.showWarningMessage(
    restored.length > 0 ? `${verb}, and change ${counted(restored.length)}?` : `${verb}?`,
    { modal: true, detail: lines.join("\n\n") },
    verb,
    ...(taken.length > 0 ? [`Force ${verb}`] : []),
  );
  return choice === undefined ? undefined : choice !== verb;
}

function report(result: Rewound): Entry {
  const { restored, deleted, undone, undoNumber } = result;
  const head = undone ? `The ${undone.kind} is undone` : "Rewound";
  const count = restored.length - deleted.length;
  const lines = [
    count > 0 ? `${head}: ${counted(count)} restored.` : `${head}.`,
    ...listed("Deleted", deleted),
    ...leftAlone(result),
  ];
  return note(lines.join("\n"), undone ? undefined : undoNumber);
}

/** Offers to undo the latest rewinds and applies that stand. */
export function reminders(entries: UndoEntry[]): Entry[] {
  return entries
    .filter(({ stands }) => stands)
    .slice(-MAX_REMINDERS)
    .map((entry) => note(`${titleOf(entry)}. ${promiseOf(entry)}`, entry.undoNumber));
}

export async function pickUndo(entries: UndoEntry[]): Promise<number | undefined> {
  if (entries.length === 0) throw new Error("This chat has no rewind or apply to undo.");
  const items = [...entries].reverse().map((entry) => ({
    label: `${entry.undoNumber}. ${titleOf(entry)}`,
    description: entry.stands || entry.kind === "undo" ? "" : "already undone",
    detail: promiseOf(entry),
    entry,
  }));
  return (await vscode.window.showQuickPick(items, { title: "Undo" }))?.entry.undoNumber;
}

function titleOf({ kind, promptNumber }: UndoEntry): string {
  if (kind === "rewind") return `Rewound to before prompt ${promptNumber}`;
  return kind === "apply" ? "Applied the worktree's changes" : "Undid a rewind or an apply";
}

function promiseOf({ fileCount, withConversation }: UndoEntry): string {
  const parts = [withConversation && "the prompts", fileCount > 0 && counted(fileCount)];
  return `An undo brings back ${parts.filter(Boolean).join(" and ")}.`;
}

function note(text: string, undoNumber?: number): Entry {
  const button: Button | undefined = undoNumber
    ? { label: "Undo", action: { type: "undo", undoNumber } }
    : undefined;
  return { type: "note", level: "info", text, button };
}

function leftAlone({ skipped, ignoredPaths, headMoved }: Rewound): string[] {
  return [
    ...byReason(skipped).map(
      ({ certainty, paths, reason }) =>
        `Left alone${certainty ? ` (${certainty})` : ""}: ${names(paths)}. ${visible(reason)}`,
    ),
    ...listed("Ignored by git, so left as commands changed them", ignoredPaths),
    ...(headMoved ? [HEAD_MOVED] : []),
  ];
}

function listed(title: string, paths: string[]): string[] {
  return paths.length > 0 ? [`${title}: ${names(paths)}.`] : [];
}

function names(paths: string[]): string {
  const more = paths.length > MAX_NAMES ? ` and ${paths.length - MAX_NAMES} more` : "";
  return visible(paths.slice(0, MAX_NAMES).join(", ").replaceAll("\n", "\\n")) + more;
}

function without(paths: string[], others: string[]): string[] {
  const excluded = new Set(others);
  return paths.filter((path) => !excluded.has(path));
}
