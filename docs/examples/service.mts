// A service that runs its arguments as tasks, and picks up those that its predecessor left.
import { mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { Client, type Session, type Tool } from "lurus-client";

const PENDING = `${homedir()}/pending`;

const comment: Tool = {
  name: "comment",
  description: "Post a comment on the ticket.",
  inputSchema: { type: "object", properties: { text: { type: "string" } } },
  run({ text }) {
    console.log("Comment:", text);
    return "Posted.";
  },
};

async function finish(session: Session): Promise<void> {
  const { status, text, error } = (await session.wait())!;
  if (status === "success") console.log("Done:", text);
  else console.log("Failed:", error?.message ?? status);
  rmSync(`${PENDING}/${session.id}`);
  await session.close();
}

mkdirSync(PENDING, { recursive: true });
const options = { trust: true, keepAlive: true, tools: [comment] };
const client = new Client();
const work = [];
for (const resume of readdirSync(PENDING)) {
  work.push(finish(await client.openSession({ resume, ...options })));
}
for (const task of process.argv.slice(2)) {
  const session = await client.openSession(options);
  await session.submit(task, { maxTurns: 50 });
  writeFileSync(`${PENDING}/${session.id}`, "");
  console.log("Started:", session.id);
  work.push(finish(session));
}
await Promise.all(work).finally(() => client.dispose());
