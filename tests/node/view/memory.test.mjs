import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { Memory } from "../../../clients/vscode/src/memory";
import { Store } from "../../../clients/vscode/src/store";

const record = (key, addedAt = 0) => ({ key, addedAt, sessionId: `of ${key}`, title: key });
const keysIn = (memory) => memory.chats.map(({ key }) => key);

/** Returns a way to open windows of one workspace. */
function workspace(context) {
  const folder = mkdtempSync(`${tmpdir()}/store-`);
  context.after(() => rmSync(folder, { recursive: true }));
  return () => new Memory(new Store(`${folder}/new`), new Map());
}

test("no window undoes what another has remembered", (context) => {
  const open = workspace(context);
  const [first, second] = [open(), open()];
  first.keep(record("b", 1));
  second.keep(record("a", 2));
  first.keep(record("c", 3));
  second.keepDraft("a", "Typed");
  assert.deepEqual(keysIn(open()), ["b", "a", "c"]);
  assert.equal(second.keyOf("of c"), "c");
});

test("a closed chat is forgotten, unless it has a draft to give back", (context) => {
  const open = workspace(context);
  const memory = open();
  memory.keepDraft("a", "Typed");
  for (const key of ["a", "b"]) {
    memory.keep(record(key));
    memory.close(record(key));
  }
  assert.deepEqual(keysIn(open()), []);
  assert.deepEqual([memory.keyOf("of a"), memory.keyOf("of b")], ["a", undefined]);
  memory.keep(record("a"));
  assert.deepEqual([keysIn(open()), open().leftDraft("a")], [["a"], "Typed"]);
});
