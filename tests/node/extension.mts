// What an IDE extension does with the client. The argument names the scenario.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { Client, LurusError, type Event, type Run, type SessionOptions } from "lurus-client";

async function all(run: Run): Promise<Event[]> {
  const events = [];
  for await (const event of run) events.push(event);
  return events;
}

async function firstWords(run: Run): Promise<void> {
  for await (const event of run) if (event.type === "assistant") return;
  assert.fail("it said nothing");
}

function said(events: Event[]): string {
  return events.map((event) => (event.type === "assistant" ? event.text : "")).join("");
}

function failsWith(code: LurusError["code"], promise: Promise<unknown>): Promise<void> {
  return assert.rejects(promise, (error) => error instanceof LurusError && error.code === code);
}

/** From the first login to the middle of a prompt. The window is then killed. */
async function firstWindow(baseUrl: string): Promise<void> {
  const client = new Client();
  assert.equal((await client.request("status")).problem?.code, "no_model");
  await client.request("login", { provider: "openai-chat", baseUrl, model: "scripted" });
  await failsWith("not_trusted", client.openSession());

  const asked: string[] = [];
  const original = readFileSync("calc.py", "utf8");
  const options: SessionOptions = {
    settings: { effort: "low" },
    onApproval({ category }, { edit }) {
      asked.push(category);
      if (!edit) return "allow_always";
      assert.deepEqual([edit.before, edit.after], [original, original.replace("a - b", "a + b")]);
      return Promise.resolve("allow_once");
    },
  };
  const one = await client.openSession(options);
  const two = await client.openSession(options);

  const models = await client.list("models");
  assert.equal(new Set(models).size, 3001);
  assert.deepEqual((await client.models()).map(({ name }) => name), models);
  await one.updateSettings({ model: "openai-chat/model-0007" });
  assert.deepEqual([one.state.model, two.state.model], [models[7], "openai-chat/scripted"]);

  await firstWords(two.prompt("stall"));
  const events = await all(one.prompt("fix"));
  assert.deepEqual([said(events), asked], ["Finished.", ["trust", "edit"]]);
  assert.ok(events.every((event) => "sessionId" in event && event.sessionId === one.id));
  assert.equal((await one.context()).parts.at(-1)?.label, "Tool results");
  const { before, after } = await one.diffFile("calc.py", 1);
  assert.deepEqual([before, after], [original, readFileSync("calc.py", "utf8")]);
  const { undoNumber } = await one.rewind({ promptNumber: 1 });
  await one.userSaved("calc.py");
  const [entry] = await one.undoList();
  assert.deepEqual([entry?.stands, readFileSync("calc.py", "utf8")], [true, original]);
  assert.deepEqual((await one.undoRewind(undoNumber)).undone, entry);
  assert.equal(one.state.title, "fix");
  await one.rename(" The\nsum ");
  assert.equal(one.state.title, "The sum");

  const [running, queued, kept] = [one.prompt("stall"), one.prompt("fix"), one.prompt("hello")];
  await firstWords(running);
  await queued.cancel();
  await running.cancel();
  const ends = await Promise.all([running.done, queued.done, kept.done]);
  assert.deepEqual(ends.map(({ status }) => status), ["cancelled", "cancelled", "success"]);
  console.log(two.id);
}

async function wholePath(baseUrl: string): Promise<void> {
  const window = spawn(process.execPath, [process.argv[1]!, "firstWindow", baseUrl], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [line] = await Promise.race([once(window.stdout, "data"), once(window, "exit")]);
  window.kill("SIGKILL");

  const client = new Client();
  const tab = await client.openSession({ resume: String(line).trim() });
  const history = await tab.history();
  assert.deepEqual([said(history), history.at(-1)?.type], ["Slow", "done"]);
  assert.equal((await tab.prompt("hello").done).text, "Hello.");
  assert.equal((await client.list("session_list")).length, 2);

  const last = tab.prompt("stall");
  await firstWords(last);
  await tab.rename("Mine");
  const queued = tab.prompt("hello");
  await queued.cancel();
  await queued.cancel();
  assert.deepEqual([(await queued.done).status, tab.state.title], ["cancelled", "Mine"]);
  assert.equal((await tab.permissions({ add: { deny: ["Bash"] } }))[0]?.source, "session");
  await failsWith("busy", tab.addDir(".."));
  await client.dispose();
  assert.equal((await last.done).status, "cancelled");
  assert.throws(() => process.kill(client.pid!, 0));
  await failsWith("shutting_down", client.request("status"));
  await client.dispose();
}

async function callbacks(): Promise<void> {
  const errors: unknown[] = [];
  const client = new Client({ args: ["--trust"], onError: (error) => errors.push(error) });
  const inputSchema = { type: "object" };
  const broken = () => {
    // With the code of an answer that came too late, which needs no other.
    throw new LurusError({ code: "not_found", message: "No buffer.", retryable: false });
  };
  const session = await client.openSession({
    tools: [
      { name: "size", description: "", inputSchema, run: ({ text }) => `${String(text).length}` },
      { name: "broken", description: "", inputSchema, run: broken },
    ],
    onQuestion: ({ options }) => options[1],
    onApproval: () => assert.fail("The dialogue broke."),
  });
  const events = await all(session.prompt("tools"));
  const ends = events.flatMap((event) => (event.type === "tool_use_end" ? [event] : []));
  assert.deepEqual(
    ends.map(({ status, output }) => (status === "denied" ? status : output)),
    ["40000", "No buffer.", "blue", "denied"],
  );
  assert.deepEqual(errors.map(String), ["AssertionError [ERR_ASSERTION]: The dialogue broke."]);
  const inputs = (some: Event[]) => some.flatMap((e) => (e.type === "tool_input" ? [e.input] : []));
  assert.deepEqual(inputs(events)[0], { text: "é\u2028".repeat(20_000) });
  assert.deepEqual(inputs(await session.history()), inputs(events));

  let signal: AbortSignal | undefined;
  const waiting = await client.openSession({
    async onApproval(_, context) {
      signal = context.signal;
      await Promise.all([once(signal, "abort"), waiting.cancel()]);
      return "allow_once" as const;
    },
  });
  assert.equal((await waiting.prompt("fix").done).status, "cancelled");
  assert.deepEqual([signal?.aborted, errors.length], [true, 1]);

  const unattended = await client.openSession();
  const { changedFiles, deniedActions } = await unattended.prompt("risky").done;
  assert.deepEqual([changedFiles, deniedActions[0]?.category], [["calc.py"], "dangerous"]);

  await unattended.close();
  const again = await client.openSession({ resume: unattended.id });
  await unattended.submit("hello");
  for (const each of [again, unattended]) assert.equal((await each.wait())?.text, "Hello.");

  assert.equal((await session.prompt("x".repeat(2 ** 25)).done).error?.code, "line_too_long");
  assert.equal((await session.prompt(" ").done).error?.code, "invalid_request");
  const stalled = session.prompt("stall");
  await firstWords(stalled);
  process.kill(client.pid!, "SIGKILL");
  assert.deepEqual((await all(stalled)).map(({ type }) => type), ["error", "done"]);
  assert.equal((await session.prompt("hello").done).error?.code, "daemon_died");
  assert.equal((await client.closed).code, "daemon_died");

  const missing = new Client({ command: "./no-such-lurus" });
  await failsWith("daemon_died", missing.request("status"));
  await missing.dispose();
  await failsWith("internal", new Client({ command: "echo" }).request("status"));
  await failsWith("usage", new Client({ args: ["--nope"], onLog() {} }).request("status"));
}

async function mcpLogin(url: string): Promise<void> {
  const client = new Client();
  await client.mcpLogin({ name: "s", server: { url } }, (address) => void fetch(address));
  await client.dispose();
}

/** The prompt leaves pdb as job 1, and a menu as job 2. */
async function terminals(): Promise<void> {
  const client = new Client({ args: ["--trust"] });
  const session = await client.openSession();
  await session.prompt("debug").done;
  assert.deepEqual((await session.jobs()).map(({ tty }) => tty), [true, true]);
  assert.match(await session.typeToJob(1, "next\np total\n"), /\n42\n\(Pdb\)\n$/);
  assert.equal(await session.typeToJob(2), "«red»\ngreen\nblue\n");
  assert.match(await session.typeToJob(2, "\x1b[B\n"), /You chose green/);
  await failsWith("not_running", session.typeToJob(2, "more"));
  await client.dispose();
}

async function worktree(): Promise<void> {
  const client = new Client({ args: ["--trust"] });
  const session = await client.openSession({ worktree: true, setup: "touch made" });
  const isFixed = () => readFileSync("calc.py", "utf8").endsWith("a + b\n");
  await session.prompt("fix").done;
  assert.equal(isFixed(), false);
  await failsWith("unapplied_changes", client.request("session_delete", { sessionId: session.id }));
  const { files, undoNumber } = await session.apply();
  assert.deepEqual([files, undoNumber, isFixed()], [["calc.py"], 1, true]);
  assert.equal((await session.apply()).undoNumber, null);
  await session.undoRewind(1);
  assert.equal(isFixed(), false);
  writeFileSync("calc.py", "mine\n");
  await failsWith("patch_conflict", session.apply());
  await client.dispose();
}

/** Never called: the compiler must refuse each marked line, and accept the others. */
export async function types(client: Client, event: Event): Promise<unknown> {
  // @ts-expect-error: `provider` is required
  await client.request("login");
  // @ts-expect-error: no such field in the result
  (await client.request("status")).sessions;
  // @ts-expect-error: no such mode
  await client.openSession({ settings: { mode: "wild" } });
  return event.type === "done" && event.text.length + event.changedFiles.length;
}

const scenarios = { firstWindow, wholePath, callbacks, mcpLogin, terminals, worktree };
await scenarios[process.argv[2] as keyof typeof scenarios](process.argv[3] ?? "");
