import type { ContextReport } from "lurus-client";
import * as vscode from "vscode";
import type { Chat } from "./chat";
import type { Chats } from "./chats";
import type { Comments } from "./comments";
import { builtIn, Completion } from "./completion";
import { openFile } from "./editor";
import { allFolders, chooseFolder, folderName } from "./folders";
import type { Action, Decide, Entry, FromView, Words } from "./messages";
import { pickMode, pickModel, pickSession } from "./pickers";
import { pickChange, review } from "./review";
import { apply, pickUndo, requireIdle, takeBack } from "./rewinds";
import { chooseProgram, logIn } from "./setup";
import { showTerminal } from "./terminals";
import { counted } from "./text";
import type { View } from "./view";

const NOTABLE_SHARE = 0.1; // of the context, for one thing in it to be named

/** Serves what the user does, in the view or by a command. */
export class Actions {
  readonly #completion = new Completion();

  constructor(
    private readonly chats: Chats,
    private readonly view: View,
    private readonly comments: Comments,
  ) {}

  /** Serves an action, and shows its failure in its chat. */
  async serve(action: FromView): Promise<void> {
    const { chats } = this;
    if (action.type === "ready") {
      if (chats.shown) chats.offerDraft();
      return void chats.current(action.chat);
    }
    // What was meant for a chat that has been closed since must not reach another.
    const chat = action.chat ? chats.find(action.chat) : chats.current();
    try {
      await this.#serve(action, chat);
    } catch (error) {
      (chat ?? chats).report(error);
    }
    if (chat) chats.changed(chat);
  }

  /** Serves the actions that need no open session. */
  async #serve(action: Action, chat: Chat | undefined, argument = ""): Promise<unknown> {
    const { chats } = this;
    switch (action.type) {
      case "new":
      case "newInWorktree": {
        const cwd = await chooseFolder();
        // The worktree is a copy of the disk.
        if (cwd && action.type === "newInWorktree") await chats.buffers().saveAll();
        return cwd && chats.start(cwd, action.type === "newInWorktree");
      }
      case "sessions": {
        const picked = await pickSession(chats.daemon.client, allFolders());
        return picked && chats.resume(picked);
      }
      case "showWaiting": {
        const other = chats.waiting.find((each) => each !== chats.shown);
        return other && chats.show(other);
      }
      case "restart":
        return chats.restart();
      case "login":
        return this.#logIn(chat);
      case "chooseProgram":
        return chooseProgram();
      case "trustWorkspace":
        return vscode.commands.executeCommand("workbench.trust.manage");
      case "openFolder":
        return vscode.commands.executeCommand("vscode.openFolder");
      case "log":
        return chats.daemon.log.show();
      case "showProposal":
        return chats.diffs.showProposal(action.requestId);
      case "showConflict":
        return chats.conflicts.show(action.id);
      case "dismissConflict":
        return chats.conflicts.dismiss(action.id);
    }
    if (!chat) return undefined;
    switch (action.type) {
      case "typed":
        return chats.memory.keepDraft(chat.record.key, action.text);
      case "send":
        return this.#send(chat, action.words, action.withContext);
      case "decide":
        return this.#decide(chat, action);
      case "answer":
        return this.#answer(chat, action.requestId, action.words);
      case "close":
        return this.#close(chat);
      case "fork":
        return chats.fork(chat);
      case "forkBefore":
        return this.#forkBefore(chat, action.promptNumber);
      case "reviewChange":
        return this.#review(chat);
      case "describeChanges":
        return this.#describeChanges(chat, action.promptNumber);
      default:
        return this.#serveInSession(action, chat, argument);
    }
  }

  async #serveInSession(action: Action, chat: Chat, argument: string): Promise<unknown> {
    const { chats } = this;
    const session = await chat.ready();
    const [{ client }, { cwd }] = [chats.daemon, session.state];
    switch (action.type) {
      case "complete": {
        const suggestions = await this.#completion.suggest(client, session, action.word);
        return this.view.post({ type: "suggestions", word: action.word, suggestions });
      }
      case "stop":
        return session.cancel();
      case "stopJob":
        return session.stopJob(action.job);
      case "openTerminal": {
        const { job } = action;
        const isRunning = () => !chat.session || chat.jobs.has(job);
        return showTerminal(() => chats.daemon.client, { sessionId: session.id, job, isRunning });
      }
      case "compact": {
        const compacted = session.compact(argument ? { instructions: argument } : {});
        const { sessionCostUsd } = await chat.during(compacted);
        return chat.add({ type: "cost", sessionCostUsd });
      }
      case "context":
        return chat.add(contextNote(await session.context()));
      case "rewind": {
        await this.#prepareToWrite(chat);
        const text = await takeBack(chat, { promptNumber: action.promptNumber });
        return text && chats.giveBack(chat, { text, images: [] });
      }
      case "undo":
      case "undoRewind": {
        requireIdle(chat);
        const undoNumber =
          action.type === "undo" ? action.undoNumber : await pickUndo(await session.undoList());
        if (!undoNumber) return undefined;
        await this.#prepareToWrite(chat);
        return takeBack(chat, { undo: true, undoNumber });
      }
      case "apply":
        requireWorktree(chat);
        await this.#prepareToWrite(chat);
        return apply(chat);
      case "reviewWorktree":
        requireWorktree(chat);
        await chat.saveFiles();
        return chats.diffs.showChanges(session);
      case "review":
        return chats.diffs.showChanges(session, action.promptNumber, action.path);
      case "openFile":
        return openFile(cwd, action.path);
      case "model":
        return pickModel(client, session, argument);
      case "mode":
        return pickMode(session, argument);
      case "rename": {
        // lurus would not store the session, so its name would outlast it.
        if (chat.isBlank) throw new Error("Send a prompt first. Then the chat can be renamed.");
        const options = { title: "Rename the chat", value: chat.record.title };
        const title = argument || (await vscode.window.showInputBox(options));
        return title?.trim() && chat.rename(title);
      }
      case "mcpLogin":
        return client.mcpLogin({ cwd, name: action.name, sessionId: session.id }, (url) => {
          void vscode.env.openExternal(vscode.Uri.parse(url));
        });
    }
  }

  async #send(chat: Chat, words: Words, withContext: boolean): Promise<unknown> {
    try {
      const found = builtIn(words.text);
      if (found) {
        if (words.images.length > 0) this.chats.giveBack(chat, { ...words, text: "" });
        return await this.#serve({ type: found.command }, chat, found.argument);
      }
    } catch (error) {
      this.chats.giveBack(chat, { ...words, images: [] });
      throw error;
    }
    const context = (withContext && chat.context?.attachments) || [];
    const sent = chat.outbox.send(words, context);
    this.chats.changed(chat);
    return sent;
  }

  async #decide(chat: Chat, { requestId, decision, words, hunks }: Decide): Promise<void> {
    if (decision.startsWith("allow") && !chat.asks.mayAllow(requestId)) return;
    try {
      // The words go first, so that the model has them with the denial.
      if (words && chat.session) await chat.outbox.steer(words);
      else if (words) this.chats.giveBack(chat, words);
    } finally {
      chat.asks.reply(requestId, { decision, hunks });
    }
  }

  async #answer(chat: Chat, requestId: string, words: Words): Promise<void> {
    // An answer is text alone, and another window may have given one already.
    if (words.images.length > 0 || !chat.asks.has(requestId)) await chat.outbox.steer(words);
    chat.asks.reply(requestId, words.text);
  }

  /** The user has only scrolled, so this opens no session and shows no failure. */
  async #describeChanges(chat: Chat, promptNumber: number): Promise<void> {
    try {
      if (chat.session) chat.add(await this.chats.diffs.describe(chat.session, promptNumber));
    } catch (error) {
      this.chats.daemon.log.appendLine(`The changes could not be counted: ${error}`);
    }
  }

  /** lurus then sees the user's typing, and leaves that file alone or merges with it. */
  async #prepareToWrite(chat: Chat): Promise<void> {
    requireIdle(chat);
    if (chat.record.inWorktree) await chat.saveFiles();
    await this.chats.buffers().saveAll();
  }

  async #logIn(chat: Chat | undefined): Promise<void> {
    const model = await logIn(this.chats.daemon.client);
    if (!model || !chat) return;
    if (chat.session) return chat.session.updateSettings({ model });
    await chat.open({ settings: { model }, persist: false });
  }

  async #close(chat: Chat): Promise<void> {
    if (chat.isAtWork) {
      const [stop, leave] = ["Stop It", "Leave It Running"];
      const detail = "A chat that you leave running is among the earlier chats.";
      const options = { modal: true, detail };
      const choice = await vscode.window.showWarningMessage(
        "This chat is at work.",
        options,
        stop,
        leave,
      );
      if (!choice) return;
      if (choice === stop) await chat.session?.close();
    }
    await this.chats.close(chat);
  }

  async #forkBefore(original: Chat, promptNumber: number): Promise<void> {
    const prompt = original.timeline.entries.find(
      (entry) => entry.type === "user_message" && entry.promptNumber === promptNumber,
    );
    const fork = await this.chats.fork(original, promptNumber);
    const text = "This is a fork. The files are as the other chat left them.";
    fork.add({ type: "note", level: "info", text });
    if (prompt?.type === "user_message")
      this.chats.giveBack(fork, { text: prompt.text, images: [] });
  }

  async #review(chat: Chat): Promise<void> {
    const cwd = await chooseFolder();
    const flags = cwd && (await pickChange(folderName(cwd)));
    if (!cwd || !flags) return;
    await this.chats.buffers().saveAll();
    const model = chat.session?.state.model;
    const report = await review(cwd, model ? [...flags, `--model=${model}`] : flags);
    if (!report) return;
    const { projectRoot } = await this.chats.daemon.client.request("status", { cwd });
    const files = new Set(report.findings.map(({ path }) => path)).size;
    const head =
      files > 0 ? `The review has comments on ${counted(files)}.` : "The review has no comments.";
    chat.add({ type: "note", level: "info", text: `${head}\n${report.summary}` });
    await this.comments.show(projectRoot, report.findings);
  }
}

function requireWorktree({ record }: Chat): void {
  if (!record.inWorktree)
    throw new Error("This chat has no worktree: its changes are in your files.");
}

function contextNote({ contextTokens, contextWindow, parts }: ContextReport): Entry {
  const count = (tokens: number) => tokens.toLocaleString(vscode.env.language);
  const rows = parts.flatMap(({ label, tokens, items }) => [
    `${label}: ${count(tokens)}`,
    ...items
      .filter((item) => item.tokens >= NOTABLE_SHARE * contextTokens)
      .map((item) => `    ${count(item.tokens)} in ${item.label}`),
  ]);
  const head = `The context holds ${count(contextTokens)} of ${count(contextWindow)} tokens.`;
  return { type: "note", level: "info", text: [head, ...rows].join("\n") };
}
