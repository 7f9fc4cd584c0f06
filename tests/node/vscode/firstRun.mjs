import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { read, until } from "./person.mjs";

export default async function (person, lurus, address) {
  const { page, keyboard, chat, button, sees, isIdle, shoot, pick, command, say, open } = person;
  await open();
  await button("Manage workspace trust").click();
  await shoot("restricted");
  await page
    .locator(".workspace-trust-editor")
    .getByRole("button", { name: "Trust", exact: true })
    .click();
  await sees("The lurus program was not found");
  await page
    .locator(".monaco-modal-editor-block")
    .getByRole("button", { name: /^Close Modal/ })
    .click();
  await shoot("missing");
  mkdirSync(`${process.env.HOME}/.local/bin`, { recursive: true });
  const script = `#!/bin/sh\necho $$ > "$HOME/pid"\nexec '${lurus}' "$@"\n`;
  writeFileSync(`${process.env.HOME}/.local/bin/lurus`, script, { mode: 0o755 });
  await button("Look again").click();

  async function logIn(baseUrl) {
    await pick("openai-chat");
    await person.answer("Address", baseUrl);
    await person.answer("API key", "sk-typed-0123456789");
    await person.answer("Default model", "scripted");
  }
  await button("Log in").click();
  await logIn(`${address}/wrong`);
  await button("Deny").click();
  await button("Ask again").click();
  await button("Always trust").click();
  await isIdle();
  await command("lurus: Log In");
  await page.locator(".quick-input-title", { hasText: "Log in" }).waitFor();
  await logIn(address);
  await until(
    "it was corrected",
    () => !read(`${process.env.HOME}/.lurus/settings.json`).includes("wrong"),
  );
  await chat.locator("textarea:focus").waitFor();
  await say("First hello");
  await sees("Hello from scripted.");

  await button("scripted").click();
  await page.locator(".quick-input-list", { hasText: "openai-chat/other" }).waitFor();
  await shoot("models");
  await pick("other", "openai-chat/other");
  await button("other").waitFor();
  await person.changeMode("Agent", "Ask", "changes nothing");
  await say("Second hello");
  await sees("Hello from other.");

  await isIdle();
  await command("lurus: Rename Chat");
  await page.locator(".quick-input-title", { hasText: "Rename" }).waitFor();
  await page.locator(".quick-input-box input").fill("Greetings");
  await keyboard.press("Enter");
  await page.locator(".sidebar .pane-header", { hasText: "Greetings" }).waitFor();
  await say("/new");
  await button("Agent").waitFor();
  assert.equal(await chat.locator(".user").count(), 0);
  await command("lurus: Earlier Chats");
  await page.locator(".quick-input-title", { hasText: "Earlier chats" }).waitFor();
  await pick("second", "Second hello");
  await sees("Hello from other.");

  await say("Hang");
  await sees("Half an answer");
  const pid = read(`${process.env.HOME}/pid`);
  process.kill(Number(pid), "SIGKILL"); // this window's daemon, which the prompt outlives
  await until("another daemon began", () => read(`${process.env.HOME}/pid`) !== pid);
  await sees("Half an answer");
  await button("Stop").click();
  await sees("Stopped.");
  await isIdle();
  await say("Third hello");
  await chat.locator("main").getByText("Hello from other.").nth(1).waitFor();
}
