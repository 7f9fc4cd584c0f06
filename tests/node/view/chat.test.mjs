// The working folder has the events that tests/clients/test_vscode_view.py has just recorded.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { adviceFor } from "../../../clients/vscode/webview/state/advice";
import { needsDetails, summarise } from "../../../clients/vscode/webview/state/changes";
import { Blocks } from "../../../clients/vscode/webview/state/markdown";
import { duration, Status } from "../../../clients/vscode/webview/state/status";
import { Transcript } from "../../../clients/vscode/webview/state/transcript";
import { seeded, split } from "./chance.mjs";

const { live, late, history, diff } = JSON.parse(readFileSync("recording.json", "utf8"));
const textOf = (tree) => (typeof tree === "string" ? tree : tree.children.map(textOf).join(""));

/** Draws as the view does: after each batch, only the items that are said to have changed. */
function drawn(batches) {
  const transcript = new Transcript();
  const [pictures, streams] = [new Map(), new Map()];
  for (const batch of batches)
    for (const item of transcript.add(batch)) {
      const { fragments, items, ...picture } = item;
      if (fragments) {
        const { blocks = new Blocks(), count = 0 } = streams.get(item) ?? {};
        blocks.append(fragments.slice(count).join(""));
        streams.set(item, { blocks, count: fragments.length });
        picture.trees = blocks.trees;
      }
      pictures.set(item, { ...structuredClone(picture), items: [...(items ?? [])] });
    }
  const whole = (item) => ({ ...pictures.get(item), items: pictures.get(item).items.map(whole) });
  return transcript.items.map(whole).filter(({ isVoid }) => !isVoid);
}

/** Returns the status just after the first live event that fits, all having come at time 0. */
function statusAfter(fields) {
  const fits = (event) => Object.entries(fields).every(([key, value]) => event[key] === value);
  const status = new Status();
  assert.ok(live.some(fits), JSON.stringify(fields));
  status.add(live.slice(0, live.findIndex(fits) + 1), 0);
  return status;
}

function outline({ type, voice, trees, text, name, done, items }) {
  const line = `${voice ?? type}: ${trees?.map(textOf).join("|") ?? text ?? name ?? done.status}`;
  return [line, ...items.flatMap(outline).map((inner) => `  ${inner}`)];
}

test("the transcript has the whole chat, and an answer that was cut is one", () => {
  assert.deepEqual(drawn([live]).flatMap(outline), [
    "message: Fix the total",
    "thinking: Where is it?",
    "text: I'll read it.",
    ...["Read", "TodoWrite", "Edit", "Bash", "Agent"].map((name) => `call: ${name}`),
    "  subagent_text: Looking.",
    "  call: Read",
    "  subagent_text: All is well.",
    "call: AskUser",
    "text: See the docs:|def total(prices):\n    return sum(prices)\n",
    "thinking: I was cut.",
    "ending: success",
    "message: Go on",
    "text: Half",
    "message: Like this",
    "text: Steered, and",
    "dropped: Never mind",
    "ending: cancelled",
    "message: Queued",
    "ending: cancelled",
    "message: Fail",
    "ending: error",
  ]);
});

test("it has the user's answer, a steer's image, and advice for an error", () => {
  const items = drawn([live]);
  assert.equal(items.find(({ input }) => input?.role === "question").end.output, "To cents");
  assert.equal(items.find(({ steer }) => steer).attachments[0].type, "image");
  assert.deepEqual(adviceFor(items.at(-1).done.error).button.action, { type: "login" });
});

test("a chat looks the same live, from its history, and to a client that came midway", () => {
  assert.deepEqual(drawn([history]), drawn([live]));
  assert.deepEqual(drawn([late]), drawn([live]));
});

test("any split of the streams and any batching give the same", () => {
  const [expected, status] = [drawn([live]), new Status()];
  status.add(live, 0);
  for (let seed = 0; seed < 60; seed++) {
    const below = seeded(seed);
    const entries = live.flatMap((event) =>
      ["assistant", "tool_output"].includes(event.type)
        ? split(event.text, below, 8).map((text) => ({ ...event, text }))
        : event,
    );
    const batches = split(entries, below, [1, 4, 30][below(3)]);
    assert.deepEqual(drawn(batches), expected, `seed ${seed}`);
    const other = new Status();
    for (const batch of batches) other.add(batch, 0);
    assert.deepEqual(other, status, `seed ${seed}`);
  }
});

test("a note of the extension's does not cut an answer", () => {
  const note = { type: "note", level: "info", text: "Meanwhile" };
  const items = drawn([live.flatMap((event) => [event, note])]);
  assert.deepEqual(
    items.filter(({ type }) => type !== "note"),
    drawn([live]),
  );
});

test("steers and other clients' prompts wait until they begin or end", () => {
  const waiting = (fields) => {
    const { steers, queued } = statusAfter(fields);
    return [steers, [...queued.values()]];
  };
  assert.deepEqual(waiting({ subtype: "steer_queued" }), [["Like this"], []]);
  assert.deepEqual(waiting({ type: "user_message", steer: true }), [[], []]);
  assert.deepEqual(waiting({ text: "Queued" }), [["Never mind"], ["Withdrawn", "Queued"]]);
  assert.deepEqual(waiting({ type: "done", promptNumber: 3 }), [["Never mind"], ["Queued"]]);
  assert.deepEqual(waiting({ code: "steer_dropped" }), [[], ["Queued"]]);
  assert.deepEqual(waiting({ type: "done", promptNumber: 4 }), [[], []]);
  const { notices } = statusAfter({ type: "done", promptNumber: 2 });
  assert.ok(!notices.some(({ code }) => code === "steer_dropped")); // the transcript has it now
});

test("a notice stays until the prompt after its own begins", () => {
  const [begin, done] = ["user_message", "done"].map((type) => live.find((e) => e.type === type));
  const notice = { type: "system", subtype: "notice", code: "no_sandbox", message: "Unconfined" };
  const status = new Status();
  const counts = [notice, begin, done, begin].map((entry) => {
    status.add([entry], 0);
    return status.notices.length;
  });
  assert.deepEqual(counts, [1, 1, 1, 0]);
});

test("live output passes", () => {
  assert.deepEqual([...statusAfter({ type: "tool_output" }).outputs.values()], ["new\n"]);
  assert.equal(statusAfter({ type: "question_request" }).outputs.size, 0);
});

test("a silent model is a stall, and a long command or an idle chat is none", () => {
  const activity = (fields, seconds) => statusAfter(fields).activity(seconds * 1000);
  assert.deepEqual(activity({ subtype: "text" }, 14), { type: "working" });
  assert.deepEqual(activity({ subtype: "text" }, 90), { type: "stall", seconds: 90 });
  assert.equal(activity({ subtype: "subagent_text" }, 90).type, "stall");
  assert.deepEqual(activity({ type: "tool_output" }, 90), { type: "working" });
  assert.deepEqual(activity({ type: "done" }, 90), { type: "working" });
});

test("a retry counts its wait down, and ends when the model speaks", () => {
  const retry = { ...live.find(({ subtype }) => subtype === "retry"), delaySeconds: 3600 };
  const status = statusAfter({ type: "user_message" });
  status.add([retry], 0);
  const waits = [0, 1, 3541, 3601].map((now) => duration(status.activity(now * 1000).seconds));
  assert.deepEqual(waits, ["1:00:00", "59:59", "59 s", "0 s"]);
  assert.deepEqual(status.activity(3_630_000), { type: "stall", seconds: 30 });
  assert.deepEqual(statusAfter({ subtype: "thinking" }).activity(0), { type: "working" });
});

test("changes gain their marks and counts once they are described", () => {
  const transcript = new Transcript();
  transcript.add(history);
  const endings = transcript.items.filter(({ type }) => type === "ending");
  assert.deepEqual(endings.map(needsDetails), [true, false, false, false]);
  const { files, ignoredPaths } = diff;
  const changed = transcript.add([{ type: "changes", promptNumber: 1, files, ignoredPaths }]);
  assert.deepEqual([...changed], [endings[0]]);
  assert.deepEqual(summarise(endings[0]), {
    count: 3,
    added: 2,
    removed: 2,
    certain: [
      { path: "cart.py", change: "modified", added: 1, removed: 1, canReview: true },
      { path: "new.txt", change: "added", added: 1, removed: 0, canReview: true },
      { path: "old.txt", change: "deleted", added: 0, removed: 1, canReview: true },
    ],
    uncertain: [],
    ignoredPaths: ["out"],
  });
});
