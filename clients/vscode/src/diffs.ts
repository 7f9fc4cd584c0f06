import { basename, relative, resolve } from "node:path";
import type { ApprovalContext, ChangedFile, Client, Session } from "lurus-client";
import * as vscode from "vscode";
import { isWithin } from "./editor";
import type { Changes } from "./messages";

const PROPOSAL = "lurus-proposal";
const CHANGE = "lurus-change";

type Edit = NonNullable<ApprovalContext["edit"]>;

/** Shows proposed edits and finished changes in VS Code's own diff editor. */
export class Diffs {
  readonly #proposals = new Map<string, Edit>();

  constructor(
    extension: vscode.ExtensionContext,
    private readonly client: () => Client,
  ) {
    const provide = (scheme: string, text: (uri: vscode.Uri) => string | Promise<string>) =>
      vscode.workspace.registerTextDocumentContentProvider(scheme, {
        provideTextDocumentContent: text,
      });
    extension.subscriptions.push(
      provide(PROPOSAL, (uri) => this.#proposals.get(uri.query)?.[sideOf(uri)] ?? ""),
      // The address says all that is needed, so such a tab outlives a reload.
      provide(CHANGE, async (uri) => {
        const { at: _, ...which } = JSON.parse(uri.query);
        const texts = await client().request("diff_file", { path: uri.path, ...which });
        return texts[sideOf(uri)] ?? (sideOf(uri) === "after" ? (texts.problem ?? "") : "");
      }),
    );
    void this.#closeSettled();
  }

  /** Keeps an edit's texts until the returned function is called. */
  propose(requestId: string, edit: Edit): () => void {
    this.#proposals.set(requestId, edit);
    return () => {
      this.#proposals.delete(requestId);
      void this.#closeSettled();
    };
  }

  async showProposal(requestId: string): Promise<void> {
    const path = this.#proposals.get(requestId)?.path;
    if (path) await show(sides(PROPOSAL, path, requestId), `${basename(path)} (proposed)`);
  }

  requestOf(uri: vscode.Uri | undefined): string | undefined {
    return uri?.scheme === PROPOSAL ? uri.query : undefined;
  }

  /** Says what a prompt did to each file, with paths as its `done` writes them. */
  async describe(session: Session, promptNumber: number): Promise<Changes> {
    const { files, ignoredPaths } = await this.#summary(session, promptNumber);
    const named = files.map((file) => {
      const inside = relative(session.state.cwd, file.path);
      return { ...file, path: inside.startsWith("../") ? file.path : inside };
    });
    return { type: "changes", promptNumber, files: named, ignoredPaths };
  }

  /** Shows what a prompt changed, or without a number, what the whole worktree holds. */
  async showChanges(session: Session, promptNumber?: number, only?: string): Promise<void> {
    const { files: all } = await this.#summary(session, promptNumber);
    const files = all.filter(({ path }) => !only || path === resolve(session.state.cwd, only));
    const [first, source] = [files[0], promptNumber ? `prompt ${promptNumber}` : "the worktree"];
    if (!first) throw new Error(`There is no change of ${source} to show${only ? " there" : ""}.`);
    // VS Code caches a document by its address, and a worktree goes on changing.
    const at = promptNumber ? undefined : Date.now();
    // A worktree's own path is long and says nothing, so its files go by the checkout's.
    const { path: copy = "/", checkout = "/" } = session.state.worktree ?? {};
    const pair = (path: string) => {
      const query = JSON.stringify({ sessionId: session.id, promptNumber, path, at });
      const shown = isWithin(path, copy) ? resolve(checkout, relative(copy, path)) : path;
      return sides(CHANGE, shown, query);
    };
    if (files.length === 1 && first.change === "modified")
      return show(pair(first.path), `${basename(first.path)} (${source})`);
    const rows = files.map(({ path, change }) => {
      const [before, after] = pair(path);
      const present = [change === "added" ? null : before, change === "deleted" ? null : after];
      return [vscode.Uri.file(path), ...present];
    });
    await vscode.commands.executeCommand("vscode.changes", `Changes of ${source}`, rows);
  }

  async #summary(session: Session, promptNumber: number | undefined) {
    const which = { sessionId: session.id, promptNumber, summary: true };
    const { root = "", files, ignoredPaths } = await this.client().request("diff", which);
    const absolute = (file: ChangedFile) => ({ ...file, path: resolve(root, file.path) });
    return { files: files.map(absolute), ignoredPaths };
  }

  async #closeSettled(): Promise<void> {
    const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
    const settled = tabs.filter(({ input }) => {
      const requestId = input instanceof vscode.TabInputTextDiff && this.requestOf(input.modified);
      return requestId && !this.#proposals.has(requestId);
    });
    await vscode.window.tabGroups.close(settled, true);
  }
}

function sides(scheme: string, path: string, query: string): vscode.Uri[] {
  return ["before", "after"].map((fragment) => vscode.Uri.from({ scheme, path, query, fragment }));
}

function sideOf(uri: vscode.Uri): "before" | "after" {
  return uri.fragment === "before" ? "before" : "after";
}

async function show(pair: vscode.Uri[], title: string): Promise<void> {
  await vscode.commands.executeCommand("vscode.diff", ...pair, title, { preserveFocus: true });
}
