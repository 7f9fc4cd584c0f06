import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import * as vscode from "vscode";
import type { Conflict } from "./messages";
import type { Store } from "./store";

/** For each kind: what the user is told of a file, and the title of the version that is kept. */
const KINDS = {
  unsaved: ["changed on disk while you typed in it, so lurus does not save it.", "on disk"],
  gone: ["was deleted or renamed while you typed in it, so lurus does not save it.", ""],
  overwritten: ["was written over after you saved it. Your version is kept.", "as you saved it"],
  replaced: ["had changed on disk before your save. That version is kept.", "before your save"],
  recreated: ["had been deleted or renamed, and your save created it again.", ""],
} as const;

interface Stored {
  id: string;
  kind: keyof typeof KINDS;
  path: string;
  copy: string | undefined;
}

/** The files of which two versions have met. Each is shown until dismissed, also after a reload. */
export class Conflicts {
  readonly #earlier: Stored[]; // what version 0.1 remembered
  readonly #folder: string;

  constructor(
    extension: vscode.ExtensionContext,
    private readonly store: Store,
    private readonly onChange: (news?: string) => void,
  ) {
    this.#earlier = extension.workspaceState.get("conflicts", []);
    this.#folder = join((extension.storageUri ?? extension.globalStorageUri).fsPath, "kept");
  }

  get all(): Conflict[] {
    return this.#stored.map(({ id, kind, path, copy }) => ({
      id,
      text: `${vscode.workspace.asRelativePath(path)} ${KINDS[kind][0]}`,
      canCompare: copy !== undefined,
    }));
  }

  /** Tells of a conflict, and keeps the version that the editor does not hold. */
  add(kind: Stored["kind"], path: string, other?: Uint8Array | string): void {
    const isNew = !this.#stored.some((each) => each.path === path && each.kind === kind);
    if (other === undefined && !isNew) return;
    const id = randomUUID();
    const copy = other === undefined ? undefined : join(this.#folder, id, basename(path));
    if (copy) {
      mkdirSync(dirname(copy), { recursive: true, mode: 0o700 });
      writeFileSync(copy, other ?? "");
    }
    this.resolve(path);
    this.#stored = [...this.#stored, { id, kind, path, copy }];
    if (isNew) this.onChange("A file changed while you worked on it.");
  }

  /** Drops what was said of a file's unsaved typing. */
  resolve(path: string): void {
    for (const each of this.#stored)
      if (each.path === path && ["unsaved", "gone"].includes(each.kind)) this.dismiss(each.id);
  }

  dismiss(id: string): void {
    const copy = this.#stored.find((each) => each.id === id)?.copy;
    if (copy) rmSync(dirname(copy), { recursive: true, force: true });
    this.#stored = this.#stored.filter((each) => each.id !== id);
  }

  /** Shows the kept version beside the file, or whichever of the two exists. */
  async show(id: string): Promise<void> {
    const conflict = this.#stored.find((each) => each.id === id);
    if (!conflict) return;
    const { kind, path, copy } = conflict;
    const { executeCommand } = vscode.commands;
    if (!copy || !existsSync(path))
      return executeCommand("vscode.open", vscode.Uri.file(copy ?? path));
    const title = `${basename(path)} (${KINDS[kind][1]} ↔ in the editor)`;
    return executeCommand("vscode.diff", vscode.Uri.file(copy), vscode.Uri.file(path), title);
  }

  get #stored(): Stored[] {
    return this.store.get("conflicts") ?? this.#earlier;
  }

  set #stored(conflicts: Stored[]) {
    this.store.set("conflicts", conflicts);
    this.onChange();
  }
}
