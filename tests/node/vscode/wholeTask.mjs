import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { read } from "./person.mjs";

export default async function (person) {
  const { page, chat, box, button, sees, editorShows, isIdle, shoot, openFile, choose, say, open } =
    person;
  const original = read("cart.py");
  await open();
  await sees(`Trust ${process.cwd()}`);
  await shoot("trust");
  await button("Always trust").click();
  await isIdle();

  await openFile("cart.py");
  await page.locator(".view-line", { hasText: "sum(prices)" }).click({ clickCount: 3 });
  await button("cart.py:6").waitFor();
  await shoot("empty");
  await say("The total is wrong when there is a discount. Fix it and run the checks.");

  await editorShows("round(subtotal", ".monaco-diff-editor .modified");
  await sees("1 of 3 steps");
  assert.equal(read("cart.py"), original);
  await person.isArmed();
  await shoot("approval");
  await page.locator(".editor-actions").getByRole("button", { name: "Allow Edit" }).click();
  await sees("sh check.sh", ".ask");
  await page.locator(".tab", { hasText: "(proposed)" }).waitFor({ state: "detached" });
  await shoot("command");
  await person.isArmed();
  await box.press("Control+Enter");

  await sees("test_empty_cart ... ok", ".output");
  await shoot("running");
  writeFileSync("go", "");
  const isCounted = () => sees("+1", ".changes"); // the lines come after the file's name
  await sees("1 file changed");
  await isCounted();
  await sees("exit 0");
  const drawn = () =>
    chat.locator(".markdown, .user, .call summary, .changes, .meter").allInnerTexts();
  const before = await drawn();
  assert.match(before.at(-1), /^\d+% context · \$0\.13$/);
  assert.deepEqual(await chat.locator(".markdown li").allInnerTexts(), [
    "total([200], 10) is 180",
    "both checks pass",
  ]);

  await box.fill("Half a thought");
  await person.hasStored("The total is wrong");
  await page.reload();
  await isCounted();
  await isIdle();
  assert.deepEqual((await drawn()).slice(0, -1), before.slice(0, -1));
  await sees("context · $0.13");
  await sees("3 of 3 steps");
  assert.equal(await box.inputValue(), "Half a thought");

  await chat.locator(".changes").getByRole("button", { name: "cart.py" }).click();
  await editorShows("subtotal - discount", ".monaco-diff-editor .original");
  await editorShows("round(subtotal", ".monaco-diff-editor .modified");
  await shoot("review");

  await button("Rewind").click();
  assert.match(await choose("Rewind"), /Ignored by git.*: go\./);
  await sees("Rewound: 1 file restored.");
  assert.equal(read("cart.py"), original);
  assert.equal(await chat.locator(".user, .todos:visible").count(), 0);
  await person.getsBack(/^Half a thought\n\nThe total/);
  await shoot("rewound");
  await button("Undo").click();
  await sees("The rewind is undone");
  assert.match(read("cart.py"), /round/);
  await button("Rewind").click();
  await choose("Rewind");
  await sees("Rewound: 1 file restored.");
}
