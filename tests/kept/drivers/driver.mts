// The TypeScript client behind the lines that test_conformance.py describes. See also driver.py.
import { createInterface } from "node:readline";
import { Client, LurusError, type Done, type Session, type Tool } from "lurus-client";

const client = new Client({ onError() {} });
const replies = new Map<number, (reply: any) => void>();
const sessions = new Map<string, Session>();

const say = (message: object) => console.log(JSON.stringify(message));

async function ask(callback: string, argument: object, signal: AbortSignal): Promise<any> {
  const number = replies.size + 1;
  signal.addEventListener("abort", () => say({ withdrawn: number }));
  say({ callback, number, argument });
  const reply: any = await new Promise((resolve) => replies.set(number, resolve));
  if ("throw" in reply) throw new Error(reply.throw);
  return reply.value ?? undefined;
}

function tool(name: string, readOnly: boolean): Tool {
  const run: Tool["run"] = async (_, { signal }) => {
    const value = await ask(name, {}, signal);
    return typeof value === "string" ? value : [value.text, Buffer.from(value.bytes, "base64")];
  };
  return { name, description: name, inputSchema: { type: "object" }, readOnly, run };
}

async function start({ callbacks = [], ...fields }: { callbacks?: string[] }): Promise<string> {
  const asking = (name: string) => (request: object, context: { signal: AbortSignal }) =>
    ask(name, request, context.signal);
  const session = await client.openSession({
    trust: true,
    ...fields,
    onEvent: (event) => say({ event }),
    onApproval: callbacks.includes("approval") ? asking("approval") : undefined,
    onQuestion: callbacks.includes("question") ? asking("question") : undefined,
    tools: callbacks.includes("tools") ? [tool("deploy", false), tool("look", true)] : [],
  });
  sessions.set(session.id, session);
  return session.id;
}

function outcome(done: Done | undefined): object | undefined {
  if (done?.error) throw new LurusError(done.error);
  return done && (done.cancelledBy ? { cancelledBy: done.cancelledBy } : { text: done.text });
}

async function follow(session: Session, history: boolean): Promise<object[]> {
  const events = [];
  for await (const event of session.follow({ history })) events.push(event);
  return events;
}

const OF_CLIENT: Record<string, (argument: any) => unknown> = {
  start,
  stop: (sessionId) => client.stop(sessionId),
  list: () => client.list("session_list"),
};
const OF_SESSION: Record<string, (session: Session, argument: any) => unknown> = {
  prompt: (session, text) => session.prompt(text).done.then(outcome),
  submit: (session, text) => session.submit(text),
  wait: (session) => session.wait().then(outcome),
  follow,
  earlier: (session) => session.history({ before: session.liveFrom }),
  steer: (session, text) => session.steer(text),
  cancel: (session, number) => session.cancel(number),
  queued: (session) => session.queued,
  rewind: (session, promptNumber) => session.rewind({ promptNumber }),
  detach: (session) => session.detach(),
  close: (session) => session.close(),
};

async function serve(id: number, method: string, [first, second]: any[]): Promise<void> {
  let value;
  try {
    if (method in OF_CLIENT) value = await OF_CLIENT[method](first);
    else value = await OF_SESSION[method](sessions.get(first)!, second);
  } catch (error) {
    value = { error: error instanceof LurusError ? error.code : (error as Error).message };
  }
  say({ id, value: value ?? null });
}

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  if ("number" in message) replies.get(message.number)!(message);
  else void serve(message.id, message.method, message.arguments);
}
await client.dispose();
