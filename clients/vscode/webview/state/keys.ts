// Who gets the user's words and keys: the card, or the prompt.
//
// Words that are begun while a card shows are a reply to that card, and to no other. All other words
// are a message, which starts or steers a prompt and leaves a card open. No key allows anything while
// the box holds words, and the box is emptied only by an action that carries them.
import type { Action, Ask, Decide, DiffMove, State, Suggestion, Words } from "../../src/messages";

export interface Draft extends Words {
  /** The request whose card showed when the words were begun. */
  replyTo?: string;
}

export interface Situation {
  state: Pick<State, "asks" | "isArmed" | "busy" | "session">;
  draft: Draft;
  /** The hunks that are ticked, unless all are. */
  hunks?: number[];
  withContext: boolean;
}

export type Purpose = "prompt" | "steer" | "denial" | "answer";
export type Gesture = "submit" | "confirm" | "escape";
export type Key = Pick<KeyboardEvent, "key" | "shiftKey" | "ctrlKey" | "metaKey">;

export const EMPTY: Draft = { text: "", images: [] };

export function isEmpty(words: Words): boolean {
  return !hasText(words) && words.images.length === 0;
}

/** The daemon takes no message without text, so an image waits in the box until it has some. */
export function hasText({ text }: Words): boolean {
  return text.trim() !== "";
}

/** Returns the draft after the user has changed it, with `ask` showing. */
export function edited(draft: Draft, words: Words, ask: Ask | undefined): Draft {
  const replyTo = isEmpty(draft) ? replyable(ask)?.requestId : draft.replyTo;
  return { text: words.text, images: words.images, replyTo };
}

/** Puts words back beside whatever has been typed since. By themselves they answer no card. */
export function withReturned(draft: Draft, { text, images }: Words): Draft {
  if (isEmpty(draft)) return { text, images };
  const both = [draft.text, text].filter(Boolean).join("\n\n");
  return { ...draft, text: both, images: [...draft.images, ...images] };
}

/** Says what the words in the box are, or for an empty box what they would be. */
export function purpose({ state, draft }: Situation): Purpose {
  const ask = replyable(state.asks[0]);
  if (ask && (isEmpty(draft) || draft.replyTo === ask.requestId))
    return ask.type === "question_request" ? "answer" : "denial";
  return state.busy ? "steer" : "prompt";
}

export function gestureOf({ key, shiftKey, ctrlKey, metaKey }: Key): Gesture | undefined {
  if (shiftKey) return undefined;
  if (key === "Escape") return "escape";
  if (key === "Enter") return ctrlKey || metaKey ? "confirm" : "submit";
  return undefined;
}

export function actionFor(gesture: Gesture, situation: Situation): Action | undefined {
  const { state, draft } = situation;
  if (gesture === "submit") return submission(situation);
  if (gesture === "confirm")
    return isEmpty(draft) ? decision("allow_once", situation) : submission(situation);
  if (state.asks[0]?.type === "approval_request") return decision("deny", situation);
  if (purpose(situation) === "answer" && !isEmpty(draft)) return submission(situation);
  return state.busy ? { type: "stop" } : undefined;
}

/** A diff's keys and buttons do what its card's do. */
export function actionInDiff(
  requestId: string,
  move: DiffMove,
  situation: Situation,
): Action | undefined {
  if (situation.state.asks[0]?.requestId !== requestId) return undefined;
  return move === "allow" ? decision("allow_once", situation) : actionFor(move, situation);
}

/** Returns what a button of the approval card does, or nothing while it is disabled. */
export function decision(choice: Decide["decision"], situation: Situation): Decide | undefined {
  const { state, draft, hunks } = situation;
  const [ask] = state.asks;
  if (ask?.type !== "approval_request") return undefined;
  const decide: Decide = { type: "decide", requestId: ask.requestId, decision: choice };
  if (choice.startsWith("deny")) {
    const hasReply = purpose(situation) === "denial" && hasText(draft);
    return hasReply ? { ...decide, words: wordsOf(draft) } : decide;
  }
  if (!state.isArmed) return undefined;
  if (!hunks) return decide;
  // The daemon lets no choice last that allows only a part.
  return hunks.length > 0 && choice === "allow_once" ? { ...decide, hunks } : undefined;
}

function submission(situation: Situation): Action | undefined {
  const { state, draft, withContext } = situation;
  const [ask] = state.asks;
  if (!hasText(draft) || !state.session) return undefined;
  const use = purpose(situation);
  if (use === "denial") return decision("deny", situation);
  if (use === "answer" && ask)
    return { type: "answer", requestId: ask.requestId, words: wordsOf(draft) };
  return { type: "send", words: wordsOf(draft), withContext };
}

/** Trust and consent are asked before there is a model to reply to. */
function replyable(ask: Ask | undefined): Ask | undefined {
  const isSetUp = ask?.type === "approval_request" && ["trust", "consent"].includes(ask.category);
  return isSetUp ? undefined : ask;
}

function wordsOf({ text, images }: Draft): Words {
  return { text: text.trim(), images };
}

/** The completions that are on offer for a word. */
export interface Offer {
  word: string;
  suggestions: Suggestion[];
  chosen: number | undefined;
}

/** Returns the `@path`, or the leading `/command`, in which the text before the caret ends. */
export function wordAt(before: string): string | undefined {
  return /^\/\S*$|(?<=^|\s)@\S*$/.exec(before)?.[0];
}

/** A command that begins as typed is chosen beforehand. A file never is: `@me` may be meant so. */
export function offered(word: string, suggestions: Suggestion[]): Offer {
  const isCommand = word.startsWith("/") && suggestions[0]?.insert.startsWith(word);
  return { word, suggestions, chosen: isCommand ? 0 : undefined };
}

/** Returns what a key does to an offer, or nothing if the key is not the offer's. */
export function completion(
  { key, shiftKey, ctrlKey, metaKey }: Key,
  { word, suggestions, chosen }: Offer,
): { choose: number } | { accept: Suggestion } | "close" | undefined {
  const count = suggestions.length;
  const suggestion = suggestions[chosen ?? 0];
  if (!suggestion || shiftKey || ctrlKey || metaKey) return undefined;
  if (key === "ArrowDown") return { choose: ((chosen ?? -1) + 1) % count };
  if (key === "ArrowUp") return { choose: ((chosen ?? 0) + count - 1) % count };
  if (key === "Escape") return "close";
  const isChosen = chosen !== undefined && suggestion.insert !== word;
  return key === "Tab" || (key === "Enter" && isChosen) ? { accept: suggestion } : undefined;
}
