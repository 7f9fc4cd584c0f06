import assert from "node:assert/strict";
import { symlinkSync, writeFileSync } from "node:fs";
import { read } from "./person.mjs";

export default async function (person) {
  const {
    page,
    keyboard,
    chat,
    box,
    button,
    sees,
    editorShows,
    isIdle,
    shoot,
    openFile,
    typeInEditor,
    pasteImage,
    choose,
    say,
    open,
  } = person;
  // Through a link, as under /tmp on macOS, VS Code and lurus know each file by different paths.
  symlinkSync(process.cwd(), "../link");
  await open(`${process.cwd().replace(/[^/]+$/, "")}link`);
  await isIdle();

  // Typing before a prompt, and while its edit waits for approval.
  await openFile("cart.py");
  await typeInEditor("# typed before");
  await say("fix");
  await editorShows("typed before", ".monaco-diff-editor .modified");
  await typeInEditor("# typed meanwhile");
  await button("Allow").click();
  await editorShows("typed meanwhile", ".monaco-diff-editor .modified");
  await button("Allow").click();
  await sees("Fixed.");
  assert.match(read("cart.py"), /^# typed meanwhile\n# typed before\n[^]*round/);

  // Typing while lurus edits unasked.
  await person.changeMode("Agent", "Auto");
  await say("unasked");
  await sees("waiting", ".output");
  await typeInEditor("# typed in Auto");
  writeFileSync("typed", "");
  await sees("Renamed.");
  assert.match(read("cart.py"), /^# typed in Auto\n[^]*def amount/);
  await editorShows("def amount");
  await person.changeMode("Auto", "Agent");

  // Typing before a rewind.
  await isIdle();
  await editorShows("round(subtotal");
  await typeInEditor("# typed after");
  await button("Rewind").last().click();
  assert.match(await choose("Rewind"), /Left alone: cart\.py[^]*Forcing also overwrites: cart/);
  await sees("Left alone: cart.py.");
  await person.getsBack(/^unasked$/);
  assert.match(read("cart.py"), /^# typed after\n/);

  // Typing in a file that a command is about to change.
  await say("append");
  await sees("by lurus", ".ask");
  await typeInEditor("# typed last");
  await button("Allow").click();
  await sees("Appended.");
  assert.match(read("cart.py"), /^# typed last\n[^]*# by lurus\n$/);

  await isIdle();
  await say("hostile");
  await sees("\\u{202e}harmless", ".ask");
  await shoot("hostile");
  await button("Allow").click();
  await button("No").click();
  await sees("Shown.");
  await sees("<script>window.ran=1</script>", ".markdown");
  assert.equal(await chat.locator(".output", { hasText: "<script>window.ran=1" }).count(), 1);
  await sees("<img src=x", ".changes");
  await button("Review").last().click();
  await editorShows("second", ".multiDiffEditor");
  await shoot("review");
  const found = await chat.locator("body").evaluate(async (body) => {
    const refusals = [];
    try {
      body.firstElementChild.innerHTML = "<b></b>";
    } catch {
      refusals.push("html");
    }
    const refused = new Promise((resolve) =>
      body.ownerDocument.addEventListener("securitypolicyviolation", (event) => {
        if (event.effectiveDirective === "img-src") resolve("image");
      }),
    );
    const [link] = body.querySelectorAll("a");
    new Image().src = link.href;
    return {
      refusals: [...refusals, await refused],
      ran: window.ran,
      made: [...body.querySelectorAll("img, a, main script")].map((each) => each.textContent),
    };
  });
  assert.match(found.made.shift(), /^http:\S+\/a$/); // a bare address is a link, also inside a tag
  assert.deepEqual(found, { refusals: ["html", "image"], ran: undefined, made: ["web"] });

  // Jobs, and a steer that a cancel keeps from the model.
  await isIdle();
  await say("serve");
  await sees("Serving");
  await person.steer("Never mind");
  await shoot("job");
  await box.press("Escape");
  await sees("Stopped.");
  await person.getsBack(/^Never mind$/);
  await button("Stop job 1").click();
  await chat.locator(".job").waitFor({ state: "detached" });

  await isIdle();
  await say("wait");
  await sees("waiting", "details[open] .output");
  await person.steer("steered");
  writeFileSync("go", "");
  await sees("I was steered.");

  await isIdle();
  await openFile("broken.json");
  await chat.locator(".chip", { hasText: /broken\.json · \d problems?/ }).waitFor();
  await say("problems");
  await sees("broken.json:1: Error:", ".markdown");

  await isIdle();
  await box.pressSequentially("/gre");
  await sees("/greet", ".suggestions");
  await box.press("Tab");
  await box.pressSequentially("@host");
  await sees("hostile.txt", ".suggestions");
  await shoot("completion");
  await box.press("Tab");
  assert.equal(await box.inputValue(), "/greet @hostile.txt ");
  await pasteImage();
  await say("/greet everyone");
  await sees("Greeted.");

  // A plan, and typing in a file that a running command then changes.
  await person.changeMode("Agent", "Plan");
  await say("planning");
  await sees("Append", ".ask li");
  assert.match(
    await chat.locator(".children").filter({ hasText: "Explored." }).textContent(),
    /^Readcart\.py/,
  );
  await shoot("plan");
  await button("Allow").click();
  await sees("clash", ".ask");
  await button("Allow").click();
  await sees("waiting", "details[open] .output");
  await typeInEditor("# typed in a clash");
  writeFileSync("clash", "");
  await sees("cart.py changed on disk while you typed");
  await editorShows("typed in a clash");
  await keyboard.press("Control+S");
  await page.getByRole("button", { name: "Compare" }).waitFor();
  assert.match(read("cart.py"), /# by lurus\n\n$/);
}
