// What a person can see and do in one window of VS Code.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

export const PATIENCE = 45_000;
export const read = (path) => readFileSync(path, "utf8");

export async function until(what, check) {
  for (const deadline = Date.now() + PATIENCE; Date.now() < deadline; await pause(50)) {
    const found = await check();
    if (found) return found;
  }
  throw new Error(`It never happened that ${what}.`);
}

/** Kills the daemon in which the one open chat lives. */
export function killKeeper() {
  const sessions = `${process.env.HOME}/.lurus/sessions`;
  const [state] = readdirSync(sessions, { recursive: true }).filter((name) =>
    /\.state$/.test(name),
  );
  process.kill(JSON.parse(read(`${sessions}/${state}`)).keeper.pid, "SIGKILL");
}

/** `log` is code-server's, which holds its address. */
export function personAt(page, scenario, log) {
  const { keyboard } = page;
  const chat = page.frameLocator("iframe.webview").frameLocator("#active-frame");
  const box = chat.getByRole("textbox", { name: "Message" });
  const button = (name) => chat.getByRole("button", { name, exact: true });
  const sees = (text, where = "main, .dock") =>
    chat.locator(where).getByText(text).first().waitFor();
  const editorShows = (text, where = ".editor-instance") =>
    page.locator(`${where} .view-line`, { hasText: text }).first().waitFor();
  const isIdle = () => chat.locator("body.idle").waitFor();
  const isArmed = () => chat.locator(".ask button.primary:not([aria-disabled=true])").waitFor();
  const rows = page.locator('.pane:has([aria-label="Chats"]) .monaco-list-row');
  let isAutoSaving = false;

  async function shoot(name) {
    if (!process.env.SCREENSHOTS) return;
    await pause(700);
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${scenario}-${name}.png` });
  }

  async function pick(text, row = text) {
    await page.locator(".quick-input-box input").fill(text);
    await page.locator(".quick-input-list .monaco-list-row", { hasText: row }).first().click();
  }

  async function command(name) {
    await page.locator(".command-center-center").click();
    await pick(`>${name}`, name);
  }

  async function openFile(name) {
    await page.locator(".command-center-center").click();
    await pick(name, name.split(":")[0]);
    await page.locator(".tab.active", { hasText: name.split(":")[0] }).waitFor();
  }

  async function typeInEditor(text, file = "cart.py") {
    await page.locator(".tab").getByText(file, { exact: true }).click();
    const line = file === "cart.py" ? "shopping" : file;
    await page.locator(".editor-instance .view-line", { hasText: line }).click();
    await keyboard.press("Control+Home");
    await keyboard.insertText(`${text}${isAutoSaving ? "" : "  "}\n`); // a save trims this
    await editorShows(text);
    if (!isAutoSaving) await page.locator(".tab.active.dirty").waitFor();
  }

  /** Answers the dialogue that is coming, and returns its text. */
  async function choose(name) {
    const dialogue = page.locator(".monaco-dialog-box");
    const text = await dialogue.innerText();
    await shoot("dialogue");
    await dialogue.getByRole("button", { name, exact: true }).click();
    return text;
  }

  /** Waits until the extension has a text in its store, which lies beside code-server's log. */
  function hasStored(text) {
    const folder = `${dirname(log)}/vscode/User/globalStorage/lurus.lurus/workspaces.v1`;
    const search = () => spawnSync("grep", ["-rqF", "--", text, folder]).status === 0;
    return until(`${text} was stored`, search);
  }

  async function say(text) {
    await box.fill(text);
    await box.press("Enter");
  }

  /** Returns once the daemon has the words. They are drawn sooner, while they are being sent. */
  async function steer(text) {
    await say(text);
    await sees("Waits for the model's next turn", ".tail");
    await sees(text, ".tail");
  }

  /** Words come back into the box a moment after the note that tells of it. */
  function getsBack(pattern) {
    return until(`the box held ${pattern}`, async () => pattern.test(await box.inputValue()));
  }

  /** A running prompt may refuse the change. */
  async function changeMode(from, to, row = to) {
    await isIdle();
    await button(from).click();
    await pick(to, row);
    await button(to).waitFor();
  }

  async function toggleAutoSave() {
    await command("File: Toggle Auto Save");
    isAutoSaving = !isAutoSaving;
  }

  async function answer(question, text) {
    await page.locator(".quick-input-message", { hasText: question }).waitFor();
    await page.locator(".quick-input-box input").fill(text);
    await keyboard.press("Enter");
  }

  async function pasteImage() {
    await box.evaluate(async (element) => {
      const canvas = new OffscreenCanvas(40, 40);
      canvas.getContext("2d").fillRect(0, 0, 20, 20);
      const clipboardData = new DataTransfer();
      clipboardData.items.add(
        new File([await canvas.convertToBlob()], "a.png", { type: "image/png" }),
      );
      element.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    });
    await button("Image 1").waitFor();
  }

  async function open(path = process.cwd(), kind = "folder") {
    const [address] = await until("VS Code started", () =>
      /http:\/\/127\.0\.0\.1:\d+/.exec(read(log)),
    );
    await page.goto(`${address}/?${kind}=${encodeURIComponent(path)}`);
    await page.locator(".activitybar").getByRole("tab", { name: "lurus" }).click();
    const edge = await page.locator(".part.sidebar").boundingBox();
    await page.mouse.move(edge.x + edge.width, 400);
    await page.mouse.down();
    await page.mouse.move(500, 400);
    await page.mouse.up();
  }

  return {
    page,
    keyboard,
    chat,
    box,
    rows,
    button,
    sees,
    editorShows,
    isIdle,
    isArmed,
    shoot,
    pick,
    answer,
    command,
    openFile,
    typeInEditor,
    toggleAutoSave,
    pasteImage,
    choose,
    hasStored,
    say,
    steer,
    getsBack,
    changeMode,
    open,
  };
}
