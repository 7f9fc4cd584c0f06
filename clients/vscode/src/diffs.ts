import { basename } from "node:path";
import type { ApprovalContext, Client } from "lurus-client";
import * as vscode from "vscode";

const PROPOSAL = "lurus-proposal";
const CHANGE = "lurus-change";

type Edit = NonNullable<ApprovalContext["edit"]>;

/** Shows proposed edits and finished changes in VS Code's own diff editor. */
export class Diffs {
  readonly #proposals = new Map<string, Edit>();

  constructor(extension: vscode.ExtensionContext, client: () => Client) {
    const provide = (scheme: string, text: (uri: vscode.Uri) => string | Promise<string>) =>
      vscode.workspace.registerTextDocumentContentProvider(scheme, {
        provideTextDocumentContent: text,
      });
    extension.subscriptions.push(
      provide(PROPOSAL, (uri) => this.#proposals.get(uri.query)?.[sideOf(uri)] ?? ""),
      // The address says all that is needed, so such a tab outlives a reload.
      provide(CHANGE, async (uri) => {
        const texts = await client().request("diff_file", {
          ...JSON.parse(uri.query),
          path: uri.path,
        });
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

  async showChanges(sessionId: string, promptNumber: number, paths: string[]): Promise<void> {
    const pair = (path: string) => sides(CHANGE, path, JSON.stringify({ sessionId, promptNumber }));
    const [first, ...others] = paths;
    if (first && others.length === 0)
      return show(pair(first), `${basename(first)} (prompt ${promptNumber})`);
    const files = paths.map((path) => [vscode.Uri.file(path), ...pair(path)]);
    await vscode.commands.executeCommand(
      "vscode.changes",
      `Changes of prompt ${promptNumber}`,
      files,
    );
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
