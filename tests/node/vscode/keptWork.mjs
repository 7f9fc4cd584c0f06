import assert from "node:assert/strict";
import { existsSync, renameSync, writeFileSync } from "node:fs";
import { killKeeper, read, until } from "./person.mjs";

export default async function (person) {
  const {
    page,
    keyboard,
    chat,
    button,
    sees,
    editorShows,
    isIdle,
    shoot,
    pick,
    command,
    openFile,
    typeInEditor,
    toggleAutoSave,
    choose,
    say,
    open,
  } = person;
  const conflict = (text) => chat.locator(".conflict", { hasText: text });
  const isWaiting = () => sees("waiting", "details[open] .output");
  async function answered(text) {
    await say(text);
    await sees(`Answered ${text}.`);
    await isIdle();
  }
  async function compares(text, kept) {
    await conflict(text).getByRole("button", { name: "Compare" }).click();
    await editorShows(kept, ".monaco-diff-editor .original");
    await shoot("compare");
  }
  await open();
  await person.changeMode("Agent", "Auto");
  for (const name of ["notes.txt", "moved.txt", "cart.py"]) {
    await openFile(name);
    await keyboard.press("Control+K");
    await keyboard.press("Enter"); // keeps the tab open
  }

  // A steer saves nothing under a formatter, whose result has the same length.
  await say("format");
  await isWaiting();
  await typeInEditor("# typed under a formatter");
  await typeInEditor("typed before a rename", "moved.txt");
  renameSync("moved.txt", "renamed.txt");
  await person.steer("steer");
  assert.doesNotMatch(read("cart.py"), /typed/);
  writeFileSync("build/go1", "");
  await sees("Answered steer.");
  await isIdle();
  await compares("cart.py changed on disk while you typed", "shopping CART");
  await editorShows("typed under a formatter", ".monaco-diff-editor .modified");

  // Nor does a prompt or an edit save over the newer file, or bring back the renamed one.
  await answered("edit");
  await conflict("moved.txt was deleted or renamed").waitFor();
  assert.match(read("cart.py"), /^"""A shopping CART[^]*def total/);
  assert.ok(!existsSync("moved.txt"));

  // The user's own save wins, and the version that it replaced is kept.
  await typeInEditor("# saved by hand");
  await keyboard.press("Control+S");
  await compares("cart.py had changed on disk before your save", "shopping CART");
  await button("Discard the copy").click();
  await typeInEditor("saved by hand", "moved.txt");
  await keyboard.press("Control+S");
  await conflict("your save created it again").getByRole("button", { name: "Dismiss" }).click();
  await chat.locator(".conflict").waitFor({ state: "detached" });

  // Auto-save and the Explorer, under a command.
  await toggleAutoSave();
  await say("build");
  await isWaiting();
  for (const file of ["cart.py", "notes.txt"]) {
    await typeInEditor("# auto-saved", file);
    await until(`${file} was saved`, () => read(file).includes("auto-saved"));
  }
  await openFile("shared.txt");
  await typeInEditor("# on top of the command's line", "shared.txt");
  await until("shared.txt was saved", () => read("shared.txt").includes("on top"));
  await page.locator(".activitybar").getByRole("tab", { name: "Explorer" }).click();
  const inExplorer = (name) => page.getByRole("treeitem", { name, exact: true });
  await inExplorer("doomed").click();
  await keyboard.press("Delete");
  await inExplorer("doomed").waitFor({ state: "detached" });
  await inExplorer("old").click();
  await keyboard.press("F2");
  await page.locator(".explorer-item input").fill("new");
  await keyboard.press("Enter");
  await inExplorer("new").click();
  await command("File: New Folder");
  await page.locator(".explorer-item input").fill("mine");
  await keyboard.press("Enter");
  await until("the folder was made", () => existsSync("new/mine"));
  await page.locator(".activitybar").getByRole("tab", { name: "lurus" }).click();
  writeFileSync("build/go2", "");
  await sees("Answered build.");
  await isIdle();
  await compares("cart.py was written over after you saved it", "auto-saved");
  assert.equal(await chat.locator(".conflict").count(), 1);
  const card = chat.locator(".changes").last();
  assert.deepEqual(await card.locator(".certain .path").allInnerTexts(), ["made.txt"]);
  assert.deepEqual(await card.locator(".doubtful .path").allInnerTexts(), [
    "cart.py",
    "shared.txt",
  ]);
  assert.equal(await chat.locator("main").getByText("so the change is partly yours").count(), 1);

  // A rewind says beforehand what it will do.
  await button("Rewind").last().click();
  const preview = await choose("Rewind");
  for (const line of [
    "Changed by commands, and taken back: made.txt.",
    "To be deleted: made.txt.",
    "Left alone (doubtful): cart.py, shared.txt. You saved it",
    "Ignored by git, so left as commands changed them: build, out",
    "HEAD has moved",
  ])
    assert.ok(preview.includes(line), `${line} is not in ${preview}`);
  await sees("Deleted: made.txt.");
  assert.match(read("notes.txt"), /auto-saved/);
  assert.deepEqual(
    ["made.txt", "doomed", "old", "new/a.txt", "new/mine"].filter((path) => existsSync(path)),
    ["new/a.txt", "new/mine"],
  );

  // A second rewind, a later prompt whose daemon dies, and a reload.
  await chat.locator(".user").last().hover();
  await button("Take back this prompt and all after it").last().click();
  await choose("Rewind");
  await sees("Rewound to before prompt 3");
  await person.getsBack(/^build\n\nedit$/);
  await say("die");
  await sees("Half an answer");
  killKeeper();
  await sees("lurus was killed", ".unknown");
  await sees("last.txt", ".changes"); // which is looked up only while it is in sight
  await button("Review").first().click();
  await editorShows("shopping CART", ".monaco-diff-editor .modified");
  await chat.locator(".changes").getByRole("button", { name: "last.txt" }).click();
  await editorShows("last words", ".monaco-diff-editor .modified");
  await person.hasStored("overwritten");
  await page.reload();
  await conflict("cart.py was written over").waitFor();
  await sees("Rewound to before prompt 3. An undo brings back 1 file.");
  await shoot("reloaded");
  await command("lurus: Undo a Rewind");
  await page.locator(".quick-input-title", { hasText: "Undo" }).waitFor();
  await pick("prompt 3");
  await sees("The rewind is undone: 1 file restored.");
  assert.equal(read("made.txt"), "made\n");
}
