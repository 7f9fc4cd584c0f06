import { homedir } from "node:os";
import { resolve } from "node:path";
import { Client, LurusError, type Event, type SessionEntry } from "lurus-client";
import * as vscode from "vscode";
import { Asks } from "./asks";
import { BUILT_IN, Completion } from "./completion";
import { Conversation } from "./conversation";
import { Diffs } from "./diffs";
import { editorContext, onBuffer, openFile, problemsTool } from "./editor";
import type { Action, Command, State, Step } from "./messages";
import { modeLabel, pickMode, pickModel, pickSession, rename } from "./pickers";
import { chooseProgram, findProgram, logIn, Obstacle, stepFor } from "./setup";
import { View } from "./view";

type Stored = Pick<SessionEntry, "sessionId" | "cwd">;

/** Owns the daemon and the open conversation, and serves what the user does. */
export class Chat {
  readonly view: View;
  readonly diffs: Diffs;
  readonly #asks: Asks;
  readonly #completion = new Completion();
  readonly #log = vscode.window.createOutputChannel("lurus");
  readonly #memory: vscode.Memento;
  #running: Client | undefined;
  #conversation: Conversation | undefined;
  #opening: Promise<void> | undefined;
  #step: Step | undefined;

  constructor(extension: vscode.ExtensionContext) {
    this.#memory = extension.workspaceState;
    this.view = new View(
      extension,
      () => this.#state(),
      (action) => void this.act(action),
    );
    this.diffs = new Diffs(extension, () => this.#client());
    this.#asks = new Asks(this.view, this.diffs);
    const refresh = () => this.view.refresh();
    const retry = () => this.#step && this.act({ type: "restart" });
    extension.subscriptions.push(
      this.#log,
      vscode.window.onDidChangeActiveTextEditor(refresh),
      vscode.window.onDidChangeTextEditorSelection(refresh),
      vscode.languages.onDidChangeDiagnostics(refresh),
      vscode.workspace.onDidGrantWorkspaceTrust(retry),
      vscode.workspace.onDidChangeConfiguration(
        (change) => change.affectsConfiguration("lurus") && retry(),
      ),
    );
  }

  /** Serves a command of the palette, which may be the first thing that the user does. */
  async command(type: Command): Promise<void> {
    if (["rename", "model", "mode"].includes(type)) await (this.#opening ?? this.#open(this.#last));
    const served = this.act({ type });
    if (type !== "new") await served; // taking the focus would close a picker
    if (type !== "log") await this.view.focus();
  }

  /** Serves an action, and shows its failure in the chat. */
  async act(action: Action): Promise<void> {
    try {
      await this.#serve(action);
    } catch (error) {
      this.#report(error);
    }
  }

  async dispose(): Promise<void> {
    const client = this.#running;
    this.#running = undefined;
    await client?.dispose();
  }

  async #serve(action: Action): Promise<unknown> {
    switch (action.type) {
      case "ready":
        return this.#opening ?? this.#open(this.#last);
      case "new":
        return (await this.#mayLeave()) && this.#open(undefined);
      case "sessions": {
        const picked = await pickSession(this.#client(), this.#folder());
        if (!picked || picked.sessionId === this.#conversation?.session.id) return;
        return (await this.#mayLeave()) && this.#open(picked);
      }
      case "restart":
        if (!(await this.#mayLeave())) return;
        await this.dispose();
        return this.#open(this.#last);
      case "login":
        return (await logIn(this.#client())) && this.#serve({ type: "restart" });
      case "chooseProgram":
        return chooseProgram();
      case "trustWorkspace":
        return vscode.commands.executeCommand("workbench.trust.manage");
      case "openFolder":
        return vscode.commands.executeCommand("vscode.openFolder");
      case "log":
        return this.#log.show();
      case "decide":
        return this.#asks.reply(action.requestId, action.decision);
      case "answer":
        return this.#asks.reply(action.requestId, action.answer);
      case "showProposal":
        return this.diffs.showProposal(action.requestId);
      default:
        if (this.#conversation) return this.#serveIn(this.#conversation, action);
        if (action.type === "send") this.view.post({ type: "draft", text: action.text });
        throw new Error("No chat is open yet.");
    }
  }

  async #serveIn(conversation: Conversation, action: Action): Promise<unknown> {
    const { session } = conversation;
    const { cwd } = session.state;
    switch (action.type) {
      case "send": {
        const { text, images, withContext } = action;
        const builtIn = [...BUILT_IN.keys()].find((name) => text === `/${name}`);
        if (builtIn) return this.#serve({ type: builtIn });
        if (this.#asks.replyInWords(text)) return;
        return conversation.send(text, [
          ...images,
          ...((withContext && editorContext(cwd)?.attachments) || []),
        ]);
      }
      case "complete": {
        const suggestions = await this.#completion.suggest(this.#client(), session, action.word);
        return this.view.post({ type: "suggestions", word: action.word, suggestions });
      }
      case "stop":
        return session.cancel();
      case "stopJob":
        return session.stopJob(action.job);
      case "compact":
        return conversation.compact();
      case "rewind":
        return conversation.rewind(action.promptNumber);
      case "undoRewind":
        return conversation.rewind();
      case "review":
        return this.diffs.showChanges(
          session.id,
          action.promptNumber,
          action.paths.map((path) => resolve(cwd, path)),
        );
      case "openFile":
        return openFile(cwd, action.path);
      case "model":
        return pickModel(this.#client(), session);
      case "mode":
        return pickMode(session);
      case "rename":
        return rename(session).then(() => this.view.refresh());
      case "mcpLogin":
        return this.#client().mcpLogin({ cwd, name: action.name }, (url) => {
          void vscode.env.openExternal(vscode.Uri.parse(url));
        });
    }
  }

  /** Opens a new or stored session in place of the present one, or shows what prevents that. */
  #open(stored: Stored | undefined): Promise<void> {
    this.#asks.dismissAll(); // an earlier opening may be waiting for trust
    return (this.#opening = Promise.resolve(this.#opening).then(async () => {
      const previous = this.#conversation;
      this.#conversation = this.#step = undefined;
      await previous?.close();
      this.view.replace([]);
      try {
        await this.#start(stored);
      } catch (error) {
        this.#step = stepFor(error);
      }
      this.view.refresh();
    }));
  }

  async #start(stored: Stored | undefined): Promise<void> {
    const [cwd, client] = [stored?.cwd ?? this.#folder(), this.#client()];
    const early: Event[] = []; // these belong below the history, which is read later
    let onEvent = (event: Event) => void early.push(event);
    const { problem } = await client.request("status", { cwd });
    if (problem && !stored) throw new LurusError(problem); // a stored session has its own model
    const session = await client
      .openSession({
        cwd,
        resume: stored?.sessionId,
        ...this.#asks.callbacks,
        onBuffer,
        tools: [problemsTool(cwd)],
        onEvent: (event) => onEvent(event),
      })
      .catch((error: LurusError) => {
        if (error.code !== "session_not_found") throw error;
      });
    if (!session) return this.#start(undefined);
    await this.#memory.update("session", stored);
    // lurus keeps a session only once it has a prompt.
    const remember = () => void this.#memory.update("session", { sessionId: session.id, cwd });
    const conversation = new Conversation(session, this.view, remember);
    this.view.replace([...(await conversation.history()), ...early]);
    onEvent = (event) => void this.view.add(event);
    this.#conversation = conversation;
  }

  /** Returns the daemon, which starts at its first use. */
  #client(): Client {
    if (!vscode.workspace.isTrusted) {
      const text = "lurus reads and runs the code here, so it stays off in Restricted Mode.";
      throw new Obstacle("Trust this workspace", text, {
        "Manage workspace trust": "trustWorkspace",
      });
    }
    if (this.#running) return this.#running;
    const client = new Client({
      command: findProgram(),
      cwd: homedir(), // so that no relative entry of the PATH leads into the workspace
      onLog: (line) => this.#log.appendLine(line),
      onError: (error) => this.#report(error),
    });
    void client.closed.then((reason) => {
      if (this.#running !== client) return;
      this.#running = this.#conversation = undefined;
      this.#step = stepFor(reason);
      this.view.refresh();
    });
    return (this.#running = client);
  }

  /** Of several folders, the one with the active file. */
  #folder(): string {
    const active = vscode.window.activeTextEditor?.document.uri;
    const folder =
      (active && vscode.workspace.getWorkspaceFolder(active)) ??
      vscode.workspace.workspaceFolders?.[0];
    if (folder) return folder.uri.fsPath;
    throw new Obstacle("Open a folder", "lurus works in a project's folder.", {
      "Open folder": "openFolder",
    });
  }

  get #last(): Stored | undefined {
    return this.#memory.get("session");
  }

  async #mayLeave(): Promise<boolean> {
    if (!this.#conversation?.busy) return true;
    return Boolean(
      await vscode.window.showWarningMessage("lurus is still working.", { modal: true }, "Stop It"),
    );
  }

  #report(error: unknown): void {
    this.view.add({
      type: "note",
      level: "error",
      text: error instanceof Error ? error.message : String(error),
    });
  }

  #state(): State {
    const { session, busy = false, waiting = [] } = this.#conversation ?? {};
    return {
      step: this.#step,
      session: session && {
        cwd: session.state.cwd,
        model: session.state.model ?? "",
        mode: modeLabel(session.state),
      },
      title: session?.state.title,
      busy,
      waiting,
      asks: this.#asks.all,
      context: session && editorContext(session.state.cwd)?.label,
    };
  }
}
