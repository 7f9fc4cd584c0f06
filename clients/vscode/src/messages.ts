// What the extension and its webview say to each other. The webview only draws, and the extension
// decides everything.
import type {
  ApprovalRequest,
  ApprovalResponse,
  Event,
  ImageAttachment,
  QuestionRequest,
} from "lurus-client";

export type ToView =
  | { type: "state"; state: State }
  | { type: "entries"; entries: Entry[]; replace: boolean }
  | { type: "draft"; text: string }
  | { type: "focus" }
  | { type: "suggestions"; word: string; suggestions: Suggestion[] };

export type Action =
  | { type: "ready" }
  | { type: "typed"; text: string }
  | { type: "send"; text: string; images: ImageAttachment[]; withContext: boolean }
  | { type: "complete"; word: string }
  | { type: "decide"; requestId: string; decision: ApprovalResponse["decision"] }
  | { type: "answer"; requestId: string; answer: string }
  | { type: "showProposal"; requestId: string }
  | { type: "review"; promptNumber: number; paths: string[] }
  | { type: "rewind"; promptNumber: number }
  | { type: "openFile"; path: string }
  | { type: "stopJob"; job: number }
  | { type: "mcpLogin"; name: string }
  | { type: Command };

/** The actions that take no argument. Each is also the VS Code command `lurus.NAME`. */
export type Command =
  | "new"
  | "sessions"
  | "rename"
  | "model"
  | "mode"
  | "compact"
  | "stop"
  | "undoRewind"
  | "login"
  | "restart"
  | "log"
  | "chooseProgram"
  | "trustWorkspace"
  | "openFolder";

export interface State {
  /** What must happen before there can be a chat. */
  step: Step | undefined;
  session: { cwd: string; model: string; mode: string } | undefined;
  title: string | undefined;
  busy: boolean;
  asks: Ask[];
  /** Messages that the model has not seen yet. */
  waiting: string[];
  /** What of the editor would go with a prompt, such as `calc.py:3-5`. */
  context: string | undefined;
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

/** The transcript is the session's events, and notes of the extension's own. */
export type Entry =
  | Event
  | { type: "note"; level: Level; text: string; button?: Button }
  | { type: "size"; contextTokens: number; contextWindow: number };
export type Level = "info" | "warning" | "error";

export interface Suggestion {
  insert: string;
  label: string;
  detail: string;
}
