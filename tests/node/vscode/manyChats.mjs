// Two folders, two windows and several chats, which go on while no window shows them.
import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { read, until } from "./person.mjs";

export default async function (first, workspace) {
  await oneChatInTwoWindows(first, workspace);
  await aWorktreeBesideIt(first);
  await aTerminalAndAReview(first);
}

async function oneChatInTwoWindows(first, workspace) {
  const { page, chat, box, button, sees, say, isIdle } = first;
  await first.open(workspace, "workspace");
  await isIdle();
  await sees("other", ".folder");

  // A chat without a prompt follows the editor, with the mode that was chosen for it.
  await say("/mode auto");
  await button("Auto").waitFor();
  await first.openFile("cart.py");
  await sees("project", ".folder");
  await button("Auto").waitFor();

  // A reload stops neither the prompt nor its steer.
  await say("wait");
  await sees("waiting", ".output");
  await first.steer("steered");
  await box.fill("A draft");
  await first.hasStored("A draft");
  await page.reload();
  await sees("waiting", ".output");
  await sees("steered", ".tail");
  assert.equal(await box.inputValue(), "A draft");

  const second = await first.newWindow();
  await second.open(workspace, "workspace");
  await second.sees("waiting", ".output");
  assert.equal(await second.box.inputValue(), "");
  writeFileSync("go", "");
  for (const each of [first, second]) await each.sees("I was steered.");
  await second.isIdle();

  // Each window sees the other's prompt, and may answer it.
  await second.say("/mode agent");
  await button("Agent").waitFor();
  await second.say("rename");
  await second.isArmed();
  await second.page.close();
  await sees("rename", ".user");
  await chat.getByRole("checkbox", { name: "Change 1 of 2" }).uncheck();
  await first.shoot("hunks");
  await box.fill("");
  await button("Allow 1 of 2").click();
  await until("the edit was made", () => read("words.txt").includes("new"));
  assert.match(read("words.txt"), /^old\n[^]*new\n$/);

  // Words with a denial reach the model, with their image.
  await sees("touch never", ".ask");
  await first.isArmed();
  await first.pasteImage();
  await box.fill("No!");
  await box.press("Control+Enter");
  await sees("Left alone.");
  await sees("No!", ".transcript");
  assert.ok(!existsSync("never"));
  await sees("+1", ".changes");
  await isIdle();
}

async function aWorktreeBesideIt(person) {
  const { page, keyboard, chat, rows, button, sees, say, isIdle, command, editorShows } = person;
  await say("later");
  await sees("Thinking it over");
  await person.openFile("cart.py"); // which says in which folder
  await command("lurus: New Chat in a Worktree");
  await sees("project (worktree)", ".folder");
  await isIdle();
  await say("tidy");

  // In the diff editor, the next edit opens, and comes too new for a double click to allow it.
  await editorShows("round(subtotal", ".monaco-diff-editor .modified");
  await person.isArmed();
  await chat.locator(".cards").evaluate((cards) => {
    const allow = () => cards.querySelector(".ask button.primary");
    const first = allow();
    new MutationObserver(() => {
      if (allow() && allow() !== first) cards.dataset.wasDisabled ??= allow().ariaDisabled;
    }).observe(cards, { childList: true });
  });
  await page.locator(".editor-actions").getByRole("button", { name: "Allow Edit" }).click();
  await chat.locator(".cards[data-was-disabled=true]").waitFor();
  await editorShows("a new file", ".monaco-diff-editor .modified");
  await person.isArmed();
  await page.locator(".monaco-diff-editor .modified .view-line", { hasText: "a new file" }).click();
  await keyboard.press("Control+Enter");
  await sees("rm words.txt", ".ask");

  // The hidden chat asks too.
  writeFileSync("later", "");
  await button("1 chat waiting").waitFor();
  await page.locator(".activitybar .badge-content", { hasText: "2" }).waitFor();
  await page.getByRole("button", { name: "Chats Section" }).click();
  await rows.filter({ hasText: "project · waits for you" }).waitFor();
  await person.shoot("list");
  await button("Allow").click();
  await sees("Tidied.");
  await rows.filter({ hasText: "project · worktree · idle" }).waitFor();

  await button("Review the worktree").click();
  await editorShows("a new file", ".multiDiffEditor");
  const marks = page.locator(".multiDiffEditor .header .status");
  for (const mark of ["A", "D"]) await marks.filter({ hasText: mark }).waitFor();
  assert.deepEqual((await marks.allInnerTexts()).filter(Boolean).sort(), ["A", "D"]);
  await person.shoot("worktree");
  assert.ok(!existsSync("new.txt"));
  await button("Apply the worktree").click();
  await sees("Applied: 3 files changed.");
  assert.match(read("cart.py"), /round/);
  await button("Undo").click();
  await person.choose("Undo");
  await sees("The apply is undone");
  assert.deepEqual(["new.txt", "words.txt"].filter(existsSync), ["words.txt"]);

  await rows.filter({ hasText: "waits for you" }).click();
  await button("Blue").click();
  await sees("Blue it is.");
  await isIdle();
}

async function aTerminalAndAReview(person) {
  const { page, keyboard, chat, rows, button, sees, say, isIdle, command } = person;
  await chat.locator(".user", { hasText: "later" }).hover();
  await button("Fork the chat before this prompt").last().click();
  await sees("This is a fork.");
  await person.getsBack(/^later$/);
  assert.equal(await chat.locator("main").getByText("Blue it is.").count(), 0);
  await rows.filter({ hasText: "Fork of wait" }).waitFor();
  assert.equal(await rows.count(), 3);

  await say("greet");
  await button("Allow").click();
  await button("Open the terminal of job 1").click();
  const terminal = page.locator(".xterm-rows");
  await terminal.getByText("Name?").waitFor();
  await page.locator(".xterm").click();
  await keyboard.type("Ada\n");
  await terminal.getByText("Hello, Ada").waitFor();
  await terminal.getByText("The job has ended.").waitFor();
  await person.shoot("terminal");
  await isIdle();

  // A suggestion finds its line, though that has moved since the review.
  await person.openFile("cart.py");
  await person.typeInEditor("# reviewed");
  await command("lurus: Review a Change");
  await person.pick("Uncommitted");
  await sees("The review has comments on 1 file.");
  await page.locator(".review-widget", { hasText: "Say by whom." }).waitFor();
  await person.typeInEditor("# above");
  await person.shoot("comment");
  await page.locator(".review-widget").getByRole("button", { name: "Apply Suggestion" }).click();
  await person.editorShows("reviewed by Ada");
  await keyboard.press("Control+S");
  await until("it was saved", () => read("cart.py").startsWith("# above\n# reviewed by Ada\n"));
}
