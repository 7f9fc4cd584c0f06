// Keeps the user's typing and lurus's writes from destroying each other.
//
// VS Code refuses to save over a newer file only if its length differs, it recreates a missing one,
// and it reloads a saved document when a command writes over it. So each open file has a *base*
// here: the digest of the last content on disk that its document held.
//
// The extension saves a file only while the disk still has its base and no command runs. An
// extension cannot stop the user's own saves, nor auto-save. Where one of those replaces a newer
// file, or is itself written over, the version that lost is kept as a conflict.
import { createHash } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import type { BufferRequest } from "lurus-client";
import * as vscode from "vscode";
import type { Activity } from "./activity";
import type { Conflicts } from "./conflicts";
import { isWithin, real } from "./editor";
import type { Report } from "./operations";

const SAVE_NEWS_MILLISECONDS = 1000;
const COMMAND_MILLISECONDS = 20_000; // a kept session drops a client that is silent for 30 s

/** A save that VS Code has announced. It may yet fail. */
interface Save {
  before: Buffer | undefined;
  /** Digests of the document since then. Formatters and typing go on until it is written. */
  texts: Set<string>;
}

export class Buffers {
  readonly #memory: vscode.Memento;
  // All of these go by the document's file name.
  readonly #restored: Record<string, string>; // the bases of what was unsaved at a reload
  readonly #bases = new Map<string, string>();
  readonly #saves = new Map<string, Save>();
  readonly #lastSaved = new Map<string, string>();
  /** The saves that something of lurus may write over without having read them. */
  readonly #exposed = new Map<string, { base: string; text: string }>();
  /** The files that hold a running command's change, which no save may claim for the user. */
  readonly #shared = new Set<string>();
  #pausedAt = 0;
  #queue = Promise.resolve();

  constructor(
    extension: vscode.ExtensionContext,
    private readonly activity: Activity,
    private readonly conflicts: Conflicts,
    private readonly report: Report,
    private readonly onError: (error: unknown) => void,
  ) {
    const { workspace } = vscode;
    this.#memory = extension.workspaceState;
    this.#restored = this.#memory.get("bases", {});
    for (const document of workspace.textDocuments) this.#follow(document);
    extension.subscriptions.push(
      workspace.onDidOpenTextDocument((document) => this.#follow(document)),
      workspace.onDidChangeTextDocument(({ document }) => this.#follow(document)),
      workspace.onWillSaveTextDocument((event) => event.waitUntil(this.#willSave(event.document))),
      workspace.onDidSaveTextDocument((document) => this.#didSave(document)),
      workspace.onDidCloseTextDocument((document) => this.#forget(document)),
    );
    activity.on("pause", () => void this.#pause());
    activity.on("done", () => void this.#inTurn(() => unsaved().forEach(this.#checkBase)));
  }

  /** Gives lurus a file's unsaved text to read, and saves it before an edit. */
  readonly onBuffer = async (
    { path, save }: BufferRequest,
    { signal }: { signal: AbortSignal },
  ) => {
    const find = () => unsaved().find(({ fileName }) => real(fileName) === path);
    if (save && find()) {
      const patience = AbortSignal.any([signal, AbortSignal.timeout(COMMAND_MILLISECONDS)]);
      await this.activity.commandsEnded(patience); // as of a subagent, or of another chat
    }
    const document = find();
    if (save) {
      await this.#save(document ? [document] : []);
      // The edit builds on what is saved, so it writes over nothing.
      for (const name of this.#exposed.keys()) if (real(name) === path) this.#exposed.delete(name);
    }
    return find()?.getText();
  };

  /** Saves the files in a folder, or else in the workspace, that can safely be saved. */
  saveAll(folder?: string): Promise<void> {
    const isThere = ({ uri }: vscode.TextDocument) =>
      folder ? isWithin(uri.fsPath, folder) : vscode.workspace.getWorkspaceFolder(uri);
    return this.#save(unsaved().filter(isThere));
  }

  async #save(documents: vscode.TextDocument[]): Promise<void> {
    for (const document of documents) {
      await this.#queue;
      if (this.#checkBase(document) && !this.activity.hasCommand) await document.save();
    }
    // The daemon must have heard of the saves before it writes, or its content would pass as theirs.
    await (this.activity.hasCommand ? this.#queue : this.#pause());
  }

  /** Returns whether the disk still has the document's base, and tells the user if not. */
  readonly #checkBase = ({ fileName: path }: vscode.TextDocument): boolean => {
    const disk = read(path);
    if (digest(disk) === this.#bases.get(path)) return true;
    this.conflicts.add(disk ? "unsaved" : "gone", path, disk);
    return false;
  };

  /** Ends the exposure of saves, since whatever lurus starts from now on reads them. */
  #pause(): Promise<void> {
    const now = Date.now();
    return this.#inTurn(() => {
      const typedIn = new Set(unsaved().map(({ fileName }) => fileName)); // these still hold the text
      for (const [path, { base }] of this.#exposed)
        if (!typedIn.has(path) && digest(read(path)) !== base) this.#keepExposed(path);
      if (!this.activity.hasJob) this.#exposed.clear();
      this.#shared.clear();
      this.#pausedAt = now;
    });
  }

  #keepExposed(path: string): void {
    const exposed = this.#exposed.get(path);
    if (exposed) this.conflicts.add("overwritten", path, exposed.text);
    this.#exposed.delete(path);
  }

  /** Moves the base when a document is loaded. A first keystroke comes without `isDirty`. */
  #follow(document: vscode.TextDocument): void {
    const path = document.fileName;
    if (document.uri.scheme !== "file") return;
    const save = this.#saves.get(path);
    save?.texts.add(textDigest(document.getText()));
    if (document.isDirty && this.#bases.has(path)) return void this.#inTurn(() => this.#store());
    if (save) {
      // Either the news of the save is about to come, or it failed and the user has reverted.
      const giveUp = () => this.#saves.get(path) === save && this.#saves.delete(path);
      return void setTimeout(() => giveUp() && this.#follow(document), SAVE_NEWS_MILLISECONDS);
    }
    const [disk, text] = [read(path), document.getText()];
    void this.#inTurn(async () => {
      const base = digest(disk);
      if (disk && textDigest(await decode(disk, document)) === textDigest(text)) {
        if (this.#exposed.get(path)?.base !== base) this.#keepExposed(path);
        this.#setBase(path, base);
      } else if (!this.#bases.has(path)) {
        this.#bases.set(path, this.#restored[path] ?? base);
      }
      delete this.#restored[path];
    });
  }

  async #willSave(document: vscode.TextDocument): Promise<void> {
    const { fileName: path, isDirty } = document;
    if (document.uri.scheme !== "file") return;
    const before = read(path);
    const changedAt = before?.length ? statSync(path).ctimeMs : 0;
    this.#saves.set(path, { before, texts: new Set([textDigest(document.getText())]) });
    await this.#inTurn(async () => {
      const base = digest(before);
      const isCommands = this.activity.hasCommand && changedAt > this.#pausedAt;
      if (!isCommands || base === this.#lastSaved.get(path) || base !== this.#bases.get(path))
        return;
      this.#shared.add(path);
      // A report that the file then outdates makes its change doubtful, and so nobody's alone.
      if (isDirty) await this.report([path]);
    });
  }

  #didSave(document: vscode.TextDocument): void {
    const path = document.fileName;
    if (document.uri.scheme !== "file") return;
    const [disk, text, save] = [read(path), document.getText(), this.#saves.get(path)];
    const { mayWrite } = this.activity;
    this.#saves.delete(path);
    void this.#inTurn(async () => {
      const [old, before] = [this.#bases.get(path), digest(save?.before)];
      const written = disk ? await decode(disk, document) : "";
      const texts = new Set(save?.texts).add(textDigest(text));
      const isIntact = disk !== undefined && texts.has(textDigest(written));
      const base = isIntact ? digest(disk) : "written over";
      if (save && old && before !== old && before !== base)
        this.conflicts.add(save.before ? "replaced" : "recreated", path, save.before);
      this.#setBase(path, base);
      if (base === old && base !== this.#lastSaved.get(path)) return; // none of it is the user's
      this.#lastSaved.set(path, base);
      if (mayWrite) this.#exposed.set(path, { base, text: isIntact ? written : text });
      if (isIntact && !this.#shared.has(path)) await this.report([path]);
    });
  }

  #forget({ fileName: path, uri, isClosed }: vscode.TextDocument): void {
    if (uri.scheme !== "file" || !isClosed) return; // a change of language keeps it open
    void this.#inTurn(() => {
      for (const each of [this.#bases, this.#saves, this.#lastSaved]) each.delete(path);
      this.conflicts.resolve(path);
      this.#store();
    });
  }

  #setBase(path: string, base: string): void {
    this.#bases.set(path, base);
    this.conflicts.resolve(path);
    this.#store();
  }

  #store(): void {
    const pairs = unsaved().map(({ fileName }) => [fileName, this.#bases.get(fileName)]);
    const bases = Object.fromEntries(pairs);
    if (JSON.stringify(bases) !== JSON.stringify(this.#memory.get("bases", {})))
      void this.#memory.update("bases", bases);
  }

  /** Runs steps in the order of their events, although decoding and reporting take time. */
  #inTurn(step: () => void | Promise<void>): Promise<void> {
    return (this.#queue = this.#queue.then(step).catch(this.onError));
  }
}

function unsaved(): vscode.TextDocument[] {
  return vscode.workspace.textDocuments.filter(
    ({ isDirty, uri }) => isDirty && uri.scheme === "file",
  );
}

function read(path: string): Buffer | undefined {
  try {
    return statSync(path).isFile() ? readFileSync(path) : undefined;
  } catch {
    return undefined;
  }
}

async function decode(content: Buffer, { encoding }: vscode.TextDocument): Promise<string> {
  try {
    return await vscode.workspace.decode(content, { encoding });
  } catch {
    return content.toString(); // VS Code takes it for binary
  }
}

/** Returns "" for a missing file. */
function digest(content: Buffer | string | undefined): string {
  return content === undefined ? "" : createHash("sha256").update(content).digest("hex");
}

/** A document has one kind of line end, whatever its file has. */
function textDigest(text: string): string {
  return digest(text.replace(/\r\n?/g, "\n"));
}
