import "@vscode/codicons/dist/codicon.css";
import "./style.css";
import type { Entry, State, ToView } from "../src/messages";
import { askCard, stepCard } from "./cards";
import { Composer } from "./composer";
import { fill, h, icon, vscode } from "./dom";
import { Status } from "./status";
import { Transcript } from "./transcript";

const composer = new Composer();
const [history, tail, cards, pinned] = [h("div"), h("div", "tail"), h("div", "cards"), h("div")];
const scroller = h("main", "", history, tail);
document.body.append(scroller, cards, pinned, composer.element);

let transcript = new Transcript();
let status = new Status();
let state: State | undefined;
let isFollowing = true;

function showEntries(entries: Entry[], replace: boolean): void {
  if (replace) {
    [transcript, status, isFollowing] = [new Transcript(), new Status(), true];
    fill(history, [transcript.element]);
    fill(pinned, [status.element]);
    fill(composer.meter, [status.meter]);
  }
  transcript.add(entries, state?.session?.cwd ?? "");
  status.add(entries);
}

function showState(next: State): void {
  const {
    step,
    session,
    busy,
    waiting,
    asks: [ask],
  } = next;
  const differs = (part: (state: State) => unknown) =>
    !state || JSON.stringify(part(state)) !== JSON.stringify(part(next));
  // Drawing a card again would take the keyboard's focus off its buttons.
  if (differs((each) => each.asks[0]?.requestId ?? each.step)) {
    if (cards.contains(document.activeElement)) composer.focus();
    fill(cards, [ask ? askCard(ask) : step && stepCard(step)]);
    // A diff that opened over the file in which the user is typing would swallow the keys.
    if (ask && document.hasFocus())
      vscode.postMessage({ type: "showProposal", requestId: ask.requestId });
  }
  if (differs((each) => [each.busy, each.waiting, each.asks.length, !each.session, !each.step])) {
    const activity = !ask && !step && (busy ? "Working…" : !session && "Starting…");
    fill(tail, [
      ...waiting.map((text) => h("div", "user dim", text)),
      activity && h("div", "row dim", icon("loading codicon-modifier-spin"), activity),
    ]);
  }
  document.body.classList.toggle("idle", Boolean(session) && !busy && waiting.length === 0);
  composer.update((state = next));
}

window.addEventListener("message", ({ data: message }: MessageEvent<ToView>) => {
  if (message.type === "state") showState(message.state);
  else if (message.type === "entries") showEntries(message.entries, message.replace);
  else if (message.type === "draft") composer.restore(message.text);
  else if (message.type === "focus") composer.focus();
  else if (message.type === "suggestions") composer.suggest(message.word, message.suggestions);
});

document.addEventListener("keydown", (event) => {
  const ask = state?.asks[0]?.type === "approval_request" ? state.asks[0] : undefined;
  const isAllow = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  // A key that is held down must not answer the next request too.
  if (event.repeat || event.isComposing || !(isAllow || event.key === "Escape")) return;
  if (ask)
    vscode.postMessage({
      type: "decide",
      requestId: ask.requestId,
      decision: isAllow ? "allow_once" : "deny",
    });
  else if (state?.busy && !isAllow) vscode.postMessage({ type: "stop" });
  event.preventDefault();
});

// The view follows new text until the user scrolls up, and again once they are back at the end.
let lastTop = 0;
scroller.onscroll = () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  isFollowing =
    scrollHeight - scrollTop - clientHeight < 8 || (isFollowing && scrollTop >= lastTop);
  lastTop = scrollTop;
};
history.onclick = () => (isFollowing &&= Boolean(state?.busy)); // unfolding a call keeps its place
composer.element.addEventListener("sent", () => (isFollowing = true));
const follower = new ResizeObserver(
  () => isFollowing && scroller.scrollTo({ top: scroller.scrollHeight }),
);
for (const element of [scroller, history, tail]) follower.observe(element);

window.onfocus = () => document.activeElement === document.body && composer.focus();
vscode.postMessage({ type: "ready" });
