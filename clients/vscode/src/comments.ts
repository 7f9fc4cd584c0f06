import { join } from "node:path";
import * as vscode from "vscode";
import { uriOf } from "./editor";
import type { Finding } from "./review";
import { visible } from "./text";

/** A review's findings, as comments on their lines. */
export class Comments {
  readonly #findings = new Map<vscode.CommentThread, Finding & { root: string }>();
  #controller: vscode.CommentController | undefined; // made late, since it adds a panel

  /** Shows a review of the checkout at `root`, in place of the last one there. */
  async show(root: string, findings: Finding[]): Promise<void> {
    for (const [thread, finding] of this.#findings) if (finding.root === root) this.dismiss(thread);
    if (findings.length === 0) return;
    this.#controller ??= vscode.comments.createCommentController("lurus", "lurus");
    for (const finding of findings) {
      const { path, line, endLine = line, suggestion, severity } = finding;
      const range = new vscode.Range(line - 1, 0, endLine - 1, 0);
      const [author, mode] = [{ name: "lurus" }, vscode.CommentMode.Preview];
      const comment = { author, mode, label: severity, body: bodyOf(finding) };
      const thread = this.#controller.createCommentThread(uriOf(join(root, path)), range, [
        comment,
      ]);
      thread.label = `Review: ${severity}`;
      thread.canReply = false;
      thread.contextValue = suggestion === undefined ? "finding" : "suggestion";
      thread.collapsibleState = vscode.CommentThreadCollapsibleState.Expanded;
      this.#findings.set(thread, { ...finding, root });
    }
    await vscode.commands.executeCommand("workbench.action.focusCommentsPanel");
  }

  /** Returns the thread with a suggestion at the cursor, for those who use no mouse. */
  atCursor(): vscode.CommentThread | undefined {
    const { document, selection } = vscode.window.activeTextEditor ?? {};
    const line = selection?.active.line ?? -1;
    return [...this.#findings.keys()].find(
      ({ uri, range, contextValue }) =>
        contextValue === "suggestion" &&
        uri.toString() === document?.uri.toString() &&
        range?.contains(new vscode.Position(line, 0)),
    );
  }

  /** Puts the suggestion in the place of the lines that the reviewer saw, as an edit to undo. */
  async apply(thread: vscode.CommentThread): Promise<void> {
    const { suggestion, replaces } = this.#findings.get(thread) ?? {};
    if (suggestion === undefined || replaces === undefined) return;
    const document = await vscode.workspace.openTextDocument(thread.uri);
    const range = locate(document, replaces.split("\n"), thread.range?.start.line ?? 0);
    if (!range) {
      const problem = "These lines have changed since the review, so nothing was applied.";
      return void vscode.window.showWarningMessage(problem);
    }
    const edit = new vscode.WorkspaceEdit();
    edit.replace(thread.uri, range, suggestion);
    if (await vscode.workspace.applyEdit(edit)) this.dismiss(thread);
  }

  dismiss(thread: vscode.CommentThread): void {
    this.#findings.delete(thread);
    thread.dispose();
  }

  dispose(): void {
    this.#controller?.dispose();
  }
}

/** Finds the lines where they are expected, or else in the one place that has them. */
function locate(document: vscode.TextDocument, wanted: string[], expected: number) {
  const lines = document.getText().split(/\r?\n/);
  const fits = (start: number) => wanted.every((text, offset) => lines[start + offset] === text);
  const [start, ...others] = fits(expected) ? [expected] : [...lines.keys()].filter(fits);
  if (start === undefined || others.length > 0) return undefined;
  return new vscode.Range(start, 0, start + wanted.length - 1, wanted.at(-1)?.length ?? 0);
}

/** The model's words stay text, so no image loads. */
function bodyOf({ message, suggestion, replaces = "" }: Finding): vscode.MarkdownString {
  const body = new vscode.MarkdownString().appendText(visible(message));
  if (suggestion === undefined) return body;
  const marked = (sign: string, text: string) => visible(text).replace(/^/gm, sign);
  // No line can end the block, since each begins with its sign.
  return body.appendMarkdown(
    `\n\n\`\`\`diff\n${marked("-", replaces)}\n${marked("+", suggestion)}\n\`\`\``,
  );
}
