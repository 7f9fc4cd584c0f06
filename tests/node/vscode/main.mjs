// Plays one scenario of tests/clients/test_vscode.py. The working folder is the project.
import { chromium } from "playwright-core";
import { PATIENCE, personAt } from "./person.mjs";

const [scenario, log, executablePath, ...extras] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath,
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
context.setDefaultTimeout(PATIENCE);
const people = [];

async function newWindow() {
  people.push({ ...personAt(await context.newPage(), scenario, log), newWindow });
  return people.at(-1);
}

try {
  await (await import(`./${scenario}.mjs`)).default(await newWindow(), ...extras);
} catch (error) {
  for (const [index, { page, chat, shoot }] of people.entries()) {
    if (page.isClosed()) continue;
    await shoot(`failure-${index}`);
    const shown = chat.locator("body").innerText({ timeout: 1000 });
    console.error("A chat showed:", await shown.catch(() => "nothing"));
  }
  throw error;
} finally {
  await browser.close();
}
