import assert from "node:assert/strict";
import { test } from "node:test";
import { Drafts } from "../../../clients/vscode/webview/state/drafts";
import * as keys from "../../../clients/vscode/webview/state/keys";
import { seeded } from "./chance.mjs";

const { actionFor, completion, decision, edited, EMPTY, gestureOf, offered, purpose } = keys;
const EDIT = { type: "approval_request", requestId: "a1", category: "edit" };
const NEXT = { ...EDIT, requestId: "a2" };
const QUESTION = { type: "question_request", requestId: "q1" };
const IMAGE = { type: "image", mediaType: "image/png", data: "AAAA" };
const WORDS = { text: "No!", images: [IMAGE] };
const GESTURES = ["submit", "confirm", "escape"];

const SEND = { type: "send", words: WORDS, withContext: true };
const DENY = { type: "decide", requestId: "a1", decision: "deny" };
const ALLOW = { ...DENY, decision: "allow_once" };

function situation(ask, draft = EMPTY, { hunks, ...more } = {}) {
  const state = { asks: ask ? [ask] : [], isArmed: true, busy: true, session: {}, ...more };
  return { state, draft, hunks, withContext: true };
}
const begunAt = (ask) => edited(EMPTY, WORDS, ask);
const actions = (...given) => GESTURES.map((gesture) => actionFor(gesture, situation(...given)));

test("with an empty box, Ctrl+Enter allows and Esc denies or stops", () => {
  assert.deepEqual(actions(EDIT), [undefined, ALLOW, DENY]);
  assert.deepEqual(actions(EDIT, { text: " \n", images: [] }), [undefined, ALLOW, DENY]);
  assert.deepEqual(actions(QUESTION), [undefined, undefined, { type: "stop" }]);
  assert.deepEqual(actions(undefined, EMPTY, { busy: false }), [undefined, undefined, undefined]);
});

test("words begun at a card reply to it, by every key", () => {
  const denial = { ...DENY, words: WORDS };
  assert.deepEqual(actions(EDIT, begunAt(EDIT)), [denial, denial, denial]);
  assert.deepEqual(decision("deny", situation(EDIT, begunAt(EDIT))), denial);
  const answer = { type: "answer", requestId: "q1", words: WORDS };
  assert.deepEqual(actions(QUESTION, begunAt(QUESTION)), [answer, answer, answer]);
});

test("words begun before a card stay a steer", () => {
  const draft = edited(edited(EMPTY, { text: "N", images: [] }, undefined), WORDS, EDIT);
  assert.equal(purpose(situation(EDIT, draft)), "steer");
  assert.deepEqual(actions(EDIT, draft), [SEND, SEND, DENY]);
});

test("a reply whose card has gone steers, and does not answer the next", () => {
  const draft = edited(begunAt(EDIT), WORDS, NEXT);
  assert.deepEqual(actions(NEXT, draft), [SEND, SEND, { ...DENY, requestId: "a2" }]);
  assert.deepEqual(actions(undefined, draft), [SEND, SEND, { type: "stop" }]);
});

test("a diff's keys and buttons heed the words and ticks of its card, and no other card", () => {
  const moves = (...given) =>
    ["allow", "confirm", "escape"].map((move) =>
      keys.actionInDiff("a1", move, situation(...given)),
    );
  const [denial, part] = [
    { ...DENY, words: WORDS },
    { ...ALLOW, hunks: [1] },
  ];
  assert.deepEqual(moves(EDIT, begunAt(EDIT)), [ALLOW, denial, denial]);
  assert.deepEqual(moves(EDIT, EMPTY, { hunks: [1] }), [part, part, DENY]);
  assert.deepEqual(moves(NEXT), [undefined, undefined, undefined]);
});

test("words wait in the box until there is a session", () => {
  const trust = { ...EDIT, category: "trust" };
  const found = actions(trust, begunAt(trust), { session: undefined });
  assert.deepEqual(found, [undefined, undefined, DENY]);
});

test("an image without words allows nothing, and stays in the box", () => {
  const draft = edited(EMPTY, { text: "", images: [IMAGE] }, EDIT);
  assert.deepEqual(actions(EDIT, draft), [undefined, undefined, DENY]);
});

test("nothing is allowed before it is armed, or with no hunk ticked", () => {
  for (const more of [{ isArmed: false }, { hunks: [] }]) {
    assert.deepEqual(actions(EDIT, EMPTY, more), [undefined, undefined, DENY]);
    assert.equal(decision("allow_session", situation(EDIT, EMPTY, more)), undefined);
  }
  assert.deepEqual(actions(EDIT, EMPTY, { hunks: [1] }), [
    undefined,
    { ...ALLOW, hunks: [1] },
    DENY,
  ]);
  assert.equal(decision("allow_always", situation(EDIT, EMPTY, { hunks: [1] })), undefined);
});

test("in any order of typing, cards and keys, words go only where they were meant to", () => {
  const seen = new Set();
  for (let seed = 0; seed < 200; seed++) {
    const below = seeded(seed);
    let [draft, ask, begunWith] = [EMPTY, undefined, undefined];
    for (let step = 0; step < 30; step++) {
      const move = below(3);
      if (move === 0) {
        const kind = [EDIT, QUESTION, undefined][below(3)];
        ask = kind && { ...kind, requestId: `r${step}` };
      } else if (move === 1) {
        if (!draft.text) begunWith = ask;
        draft = edited(draft, { text: `${draft.text}w`, images: [] }, ask);
      } else {
        const action = actionFor(GESTURES[below(3)], situation(ask, draft));
        if (action?.decision === "allow_once") assert.equal(draft.text, "");
        if (!action?.words) continue;
        assert.equal(action.words.text, draft.text);
        assert.equal(action.requestId, begunWith === ask ? ask?.requestId : undefined);
        seen.add(action.type);
        draft = EMPTY;
      }
    }
  }
  assert.deepEqual(seen, new Set(["send", "decide", "answer"]));
});

test("keys become gestures", () => {
  const pressed = [{}, { ctrlKey: true }, { metaKey: true }, { shiftKey: true }, { key: "Escape" }];
  const found = pressed.map((more) => gestureOf({ key: "Enter", ...more }));
  assert.deepEqual(found, ["submit", "confirm", "confirm", undefined, "escape"]);
});

test("Enter completes only to what the user chose", () => {
  const [file, command] = [{ insert: "@memo.txt" }, { insert: "/compact" }];
  const files = offered(keys.wordAt("ask @me"), [file]);
  assert.equal(completion({ key: "Enter" }, files), undefined);
  assert.deepEqual(completion({ key: "Tab" }, files), { accept: file });
  assert.deepEqual(completion({ key: "ArrowDown" }, files), { choose: 0 });
  assert.deepEqual(completion({ key: "Enter" }, { ...files, chosen: 0 }), { accept: file });
  assert.deepEqual(completion({ key: "Enter" }, offered("/com", [command])), { accept: command });
  for (const word of ["/compact", "/pact"])
    assert.equal(completion({ key: "Enter" }, offered(word, [command])), undefined);
});

function storage(room = Infinity) {
  const values = new Map();
  function setItem(key, value) {
    if (value.length > room) throw new Error("The quota is exceeded.");
    values.set(key, value);
  }
  return {
    setItem,
    getItem: (key) => values.get(key) ?? null,
    removeItem: (key) => values.delete(key),
  };
}

test("each chat has its own draft, which lasts through a reload", () => {
  const [store, typed] = [storage(), []];
  const drafts = new Drafts(store, (...news) => typed.push(news));
  drafts.set("one", begunAt(EDIT));
  drafts.set("two", { text: "Mine", images: [] });
  drafts.giveBack("two", WORDS);
  const claimed = [];
  const reloaded = new Drafts(store, (...news) => claimed.push(news));
  assert.deepEqual(reloaded.get("one"), { ...WORDS, replyTo: "a1" });
  assert.deepEqual(claimed, [["one", "No!"]]);
  assert.deepEqual(reloaded.get("two"), { text: "Mine\n\nNo!", images: [IMAGE] });
  assert.deepEqual(typed, [
    ["one", "No!"],
    ["two", "Mine"],
    ["two", "Mine\n\nNo!"],
  ]);
});

test("the ticks of a request last through a reload, and do not pass to the next", () => {
  const store = storage();
  new Drafts(store, () => {}).keepUnticked("one", "a1", new Set([0, 2]));
  const reloaded = new Drafts(store, () => {});
  assert.deepEqual(reloaded.unticked("one", "a1"), new Set([0, 2]));
  assert.deepEqual(reloaded.unticked("one", "a2"), new Set());
  assert.deepEqual(reloaded.unticked("two", "a1"), new Set());
});

test("another window's draft counts only where this one has had none", () => {
  const drafts = new Drafts(storage(), () => {});
  drafts.set("sent", EMPTY);
  for (const chat of ["sent", "new"]) drafts.inherit(chat, "Left");
  assert.deepEqual([drafts.get("sent").text, drafts.get("new").text], ["", "Left"]);
});

test("an image that is too large to store costs no words", () => {
  const store = storage(30);
  const drafts = new Drafts(store, () => {});
  drafts.set("one", WORDS);
  assert.deepEqual(drafts.get("one"), WORDS);
  assert.deepEqual(new Drafts(store, () => {}).get("one"), { text: "No!", images: [] });
});
