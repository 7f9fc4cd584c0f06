// What the extension and its webview say to each other. The daemon owns a chat's state, the
// extension passes on its events, and the webview draws them. Only the drafts are the webview's own.
import type {
  ApprovalRequest,
  ApprovalResponse,
  ChangedFile,
  Event,
  ImageAttachment,
  QuestionRequest,
} from "lurus-client";

/** Entries are for the chat of the last state. */
export type ToView =
  | { type: "state"; state: State }
  | { type: "entries"; entries: Entry[]; replace: boolean }
  /** Puts words that the model never got back into the box. */
  | { type: "giveBack"; chat: string; words: Words }
  /** The draft that a closed window left. It counts only if this window has had none for the chat. */
  | { type: "leftDraft"; chat: string; text: string }
  /** What the user did in an edit's diff. Only the view knows the ticks and words that go with it. */
  | { type: "inDiff"; requestId: string; move: DiffMove }
  | { type: "focus" }
  | { type: "suggestions"; word: string; suggestions: Suggestion[] };

/** The button Allow Edit, Ctrl+Enter, and Esc or Deny Edit. */
export type DiffMove = "allow" | "confirm" | "escape";

/** An action, with the chat that was shown when the user took it. */
export type FromView = Action & { chat: string | undefined };

export type Action =
  /** Its `chat` is the one that this window showed before a reload. */
  | { type: "ready" }
  | { type: "typed"; text: string }
  /** Starts a prompt or steers the running one. It never answers a request. */
  | { type: "send"; words: Words; withContext: boolean }
  | { type: "complete"; word: string }
  | Decide
  | { type: "answer"; requestId: string; words: Words }
  | { type: "showProposal"; requestId: string }
  /** Asks for a `changes` entry. */
  | { type: "describeChanges"; promptNumber: number }
  /** Without a path, it shows all that the prompt changed. */
  | { type: "review"; promptNumber: number; path?: string }
  | { type: "rewind" | "forkBefore"; promptNumber: number }
  | { type: "undo"; undoNumber: number }
  | { type: "showConflict" | "dismissConflict"; id: string }
  /** The path may end in `:line` or `#Lline`, and is absolute or relative to the chat's folder. */
  | { type: "openFile"; path: string }
  | { type: "stopJob" | "openTerminal"; job: number }
  | { type: "mcpLogin"; name: string }
  | { type: Command };

export interface Decide {
  type: "decide";
  requestId: string;
  decision: ApprovalResponse["decision"];
  /** What to do instead. They reach the model, and the chat, as a steering message. */
  words?: Words;
  /** Allows only these of an edit's hunks, counted from 0. */
  hunks?: number[];
}

/** What the user has put into the box. */
export interface Words {
  text: string;
  images: ImageAttachment[];
}

/** The actions that take no argument. Each is also the VS Code command `lurus.NAME`. */
export type Command =
  | "new"
  | "newInWorktree"
  | "fork"
  | "close"
  | "sessions"
  | "showWaiting"
  | "rename"
  | "model"
  | "mode"
  | "compact"
  | "context"
  | "reviewChange"
  | "stop"
  | "undoRewind"
  | "reviewWorktree"
  | "apply"
  | "login"
  | "restart"
  | "log"
  | "chooseProgram"
  | "trustWorkspace"
  | "openFolder";

export interface State {
  /** Names the chat that is shown. The name lasts through a reload. */
  chat: string;
  /** What must happen before the chat can go on. */
  step: Step | undefined;
  session: SessionFacts | undefined;
  busy: boolean;
  /** The first is the one to show. */
  asks: Ask[];
  /** Whether that one can be allowed yet. A new one cannot for a moment, so that it is seen. */
  isArmed: boolean;
  conflicts: Conflict[];
  /** Messages that are on their way to the daemon. From there on, its events tell of them. */
  sending: string[];
  /** What of the editor would go with a prompt, such as `calc.py:3-5`. */
  context: string | undefined;
  /** How many chats that are not shown wait for the user. */
  othersWaiting: number;
}

export interface SessionFacts {
  cwd: string;
  /** The name of the project's folder. For a worktree, it is that of its checkout. */
  folder: string;
  inWorktree: boolean;
  model: string;
  mode: string;
}

/** A file in which the user's typing has met another change. */
export interface Conflict {
  id: string;
  text: string;
  canCompare: boolean;
}

export interface Step {
  title: string;
  text: string;
  buttons: Button[];
}

export interface Button {
  label: string;
  action: Action;
}

export type Ask = ApprovalRequest | QuestionRequest;

/**
 * The transcript is the session's events, and a few entries of the extension's own. Every prompt
 * begins with a `user_message`, whether it is history, this window's or another client's.
 */
export type Entry =
  | Event
  | { type: "note"; level: Level; text: string; button?: Button }
  | { type: "size"; contextTokens: number; contextWindow: number }
  | { type: "cost"; sessionCostUsd: number | null }
  | Changes;
export type Level = "info" | "warning" | "error";

/** What a prompt did to each file. Paths are written as in its `done`. */
export interface Changes {
  type: "changes";
  promptNumber: number;
  files: ChangedFile[];
  ignoredPaths: string[];
}

export interface Suggestion {
  insert: string;
  label: string;
  detail: string;
}
