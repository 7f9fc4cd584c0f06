// The webview. `state/` folds entries and judges keys without a DOM, and the files here draw that.
import "@vscode/codicons/dist/codicon.css";
import "./style.css";
import "./colours.css";
import type { Ask, Entry, State, ToView } from "../src/messages";
import { AskCard, conflictCard, stepCard } from "./cards";
import { Composer } from "./composer";
import { announce, announcer, fill, h, refill, visible } from "./dom";
import { verdictOf } from "./ending";
import { post, setShownChat } from "./host";
import { addKeys, Follower } from "./scroller";
import { actionFor, actionInDiff, decision, gestureOf, type Situation } from "./state/keys";
import { Status } from "./state/status";
import { Transcript } from "./state/transcript";
import { Heading, Pinned, Tail } from "./status";
import { TranscriptView } from "./transcript";

const ANNOUNCED_CHARACTERS = 500;

const [heading, tail, pinned] = [new Heading(), new Tail(), new Pinned()];
const [history, conflicts, cards] = [h("div"), h("div"), h("div", "cards")];
const title = h("h1", "unseen", "Chat with lurus");
const scroller = Object.assign(h("main", "", title, history, conflicts, tail.element), {
  tabIndex: 0,
  ariaLabel: "Chat",
  ariaDescription: "The up and down arrows move among the messages",
});
const follower = new Follower(scroller);
const composer = new Composer(pinned.meter, () => follower.follow());
const dock = h("section", "dock", cards, pinned.element, composer.element);
dock.ariaLabel = "Reply";
document.body.append(heading.element, scroller, dock, announcer);

let state: State | undefined;
let chat = newChat();
let card: AskCard | undefined;

function newChat() {
  const [transcript, status] = [new Transcript(), new Status()];
  const view = new TranscriptView(transcript.items, scroller, {
    cwd: () => state?.session?.cwd ?? "",
    outputOf: (id) => status.outputs.get(id),
  });
  fill(history, [view.element]);
  return { transcript, status, view };
}

function startAfresh(): void {
  const hadFocus = history.contains(document.activeElement);
  chat.view.dispose();
  chat = newChat();
  if (hadFocus) composer.box.focus();
}

function showEntries(entries: Entry[], replace: boolean): void {
  if (replace) startAfresh();
  const { transcript, status, view } = chat;
  const changed = transcript.add(entries);
  status.add(entries, performance.now(), !replace);
  const printing = entries.flatMap((entry) =>
    entry.type === "tool_output" ? entry.toolUseId : [],
  );
  view.update(changed, new Set(printing));
  showStatus();
  // A note answers what the user has just done, perhaps far up in the chat.
  if (replace || entries.some(({ type }) => type === "note")) follower.follow();
  if (!replace) for (const entry of entries) announceEntry(entry);
}

function announceEntry(entry: Entry): void {
  if (entry.type === "note") announce(entry.text);
  if (entry.type === "done")
    announce(`${verdictOf(entry)} ${entry.text.slice(0, ANNOUNCED_CHARACTERS)}`);
}

function showStatus(): void {
  pinned.update(chat.status);
  if (state) tail.update(state, chat.status);
}

function showState(next: State): void {
  const before = state;
  state = next;
  if (next.chat !== before?.chat) {
    setShownChat(next.chat);
    startAfresh();
  }
  const focused = document.activeElement;
  heading.update(next);
  composer.update(next);
  showCard(next);
  refill(conflicts, next.conflicts, () => next.conflicts.map(conflictCard));
  const conflict = next.conflicts.find(({ id }) => !before?.conflicts.some((old) => old.id === id));
  if (conflict) announce(conflict.text);
  showStatus();
  document.body.classList.toggle(
    "idle",
    Boolean(next.session) && !next.busy && !next.sending.length,
  );
  if (focused && !focused.isConnected) composer.box.focus();
}

function showCard({ chat: name, asks: [ask], step, session }: State): void {
  refill(cards, [name, ask?.requestId ?? step], () => {
    card = ask && newCard(name, ask, session?.cwd ?? "");
    if (!ask && step) announce(step.title);
    return [card?.element ?? (step && stepCard(step))];
  });
  armCard();
}

function newCard(name: string, ask: Ask, cwd: string): AskCard {
  const { requestId } = ask;
  const unticked = composer.drafts.unticked(name, requestId);
  if (ask.type === "question_request") announce(`lurus asks: ${ask.question}`);
  else announce(`lurus needs approval: ${visible(ask.summary)}`);
  // A diff that opened over the file in which the user is typing would swallow the keys.
  if (document.hasFocus() && "after" in ask) post({ type: "showProposal", requestId });
  return new AskCard(ask, {
    cwd,
    unticked,
    decide: (choice) => whenReady((now) => composer.act(decision(choice, now))),
    onTick: () => {
      composer.drafts.keepUnticked(name, requestId, unticked);
      armCard();
    },
  });
}

function armCard(): void {
  whenReady((now) => card?.update((choice) => decision(choice, now) !== undefined));
}

function whenReady(use: (situation: Situation) => void): void {
  const { situation } = composer;
  if (situation) use({ ...situation, hunks: card?.hunks });
}

function receive(message: ToView): void {
  switch (message.type) {
    case "state":
      return showState(message.state);
    case "entries":
      return showEntries(message.entries, message.replace);
    case "giveBack":
      composer.drafts.giveBack(message.chat, message.words);
      return composer.draw();
    case "leftDraft":
      composer.drafts.inherit(message.chat, message.text);
      return composer.draw();
    case "inDiff":
      return whenReady((now) => composer.act(actionInDiff(message.requestId, message.move, now)));
    case "focus":
      return composer.box.focus();
    case "suggestions":
      return composer.suggestions.show(message.word, message.suggestions);
  }
}

/** Returns whether the key was ours. */
function press(event: KeyboardEvent): boolean {
  const isInBox = event.target === composer.box;
  if (isInBox && composer.suggestions.press(event)) return true;
  const gesture = gestureOf(event);
  if (!gesture || (gesture === "submit" && !isInBox)) return false; // Enter presses a button
  // A key that is held down must not answer the next card too.
  if (!event.repeat) whenReady((now) => composer.act(actionFor(gesture, now)));
  return true;
}

window.addEventListener("message", ({ data }: MessageEvent<ToView>) => receive(data));
document.addEventListener("keydown", (event) => {
  if (event.isComposing || !press(event)) return;
  event.preventDefault();
  event.stopPropagation(); // or VS Code would act on it too
});
addKeys(scroller, history, () => chat.view);
history.onclick = ({ target }) => {
  if (!state?.busy && (target as Element).closest("summary")) follower.stay(); // while it unfolds
};
window.onfocus = () => document.activeElement === document.body && composer.box.focus();
setInterval(() => state?.busy && showStatus(), 1000); // a wait counts without any event
post({ type: "ready" });
