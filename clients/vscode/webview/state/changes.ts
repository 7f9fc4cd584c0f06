// What a prompt changed, from its `done` and, once they have been asked for, the details.
import type { ChangedFile } from "lurus-client";
import { byReason } from "../../src/text";
import type { Ending } from "./transcript";

export interface FileRow extends Partial<ChangedFile> {
  path: string;
  canReview: boolean;
}

export interface Summary {
  /** How many files are the prompt's own, and can be reviewed. */
  count: number;
  added: number;
  removed: number;
  certain: FileRow[];
  /** Each file stands once: as certain, or under its reason for doubt. */
  uncertain: { certainty: "doubtful" | "unknown"; reason: string; files: FileRow[] }[];
  ignoredPaths: string[];
}

/** Whether there may be more to say than `done` does. That of a killed prompt names no files. */
export function needsDetails({ done, ranCommand, changes }: Ending): boolean {
  if (changes) return false;
  return ranCommand || done.changedFiles.length > 0 || done.error?.code === "daemon_died";
}

export function summarise({ done, changes }: Ending): Summary {
  const { changedFiles, uncertainChanges = [] } = done;
  const details = changes?.files ?? [];
  const own = new Map<string, FileRow>();
  for (const file of [...changedFiles.map((path) => ({ path })), ...details])
    own.set(file.path, { ...file, canReview: true });
  const doubted = new Set(uncertainChanges.map(({ path }) => path));
  const total = (key: "added" | "removed") =>
    details.reduce((sum, file) => sum + (file[key] ?? 0), 0);
  return {
    count: own.size,
    added: total("added"),
    removed: total("removed"),
    certain: [...own.values()].filter(({ path }) => !doubted.has(path)),
    uncertain: byReason(uncertainChanges).map(({ certainty = "unknown", reason, paths }) => ({
      certainty,
      reason,
      files: paths.map((path) => own.get(path) ?? { path, canReview: false }),
    })),
    ignoredPaths: changes?.ignoredPaths ?? [],
  };
}
