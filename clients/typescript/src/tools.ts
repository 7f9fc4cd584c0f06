import type { Fields } from "./connection.js";
import type * as wire from "./protocol.js";

export type Awaitable<T> = T | PromiseLike<T>;

/** A text, the bytes of a PNG, JPEG, GIF or WebP image, or several of these. */
export type ToolAnswer = string | Uint8Array | readonly (string | Uint8Array)[];

/** A tool that runs in this process. What `run` throws goes to the model as the call's failure. */
export interface Tool extends wire.ClientTool {
  run(input: Record<string, unknown>, context: { signal: AbortSignal }): Awaitable<ToolAnswer>;
}

const RESTARTED =
  "The program that runs this tool restarted during the call, so its outcome is unknown. " +
  "Check whether it took effect before you call it again.";

const SIGNATURES = [
  ["image/png", /^\x89PNG\r\n\x1a\n/],
  ["image/jpeg", /^\xff\xd8\xff/],
  ["image/gif", /^GIF8[79]a/],
  ["image/webp", /^RIFF.{4}WEBP/s],
] as const;

export function declarations(tools: readonly Tool[]): wire.ClientTool[] {
  return tools.map(({ name, description, inputSchema, readOnly = false, optional }) => ({
    name,
    description,
    inputSchema,
    readOnly,
    ...(optional && { optional }),
  }));
}

/** Runs a call, and gives the fields of its response. Throws what the model should be told. */
export async function callTool(
  tools: readonly Tool[],
  request: wire.ClientToolRequest,
  signal: AbortSignal,
): Promise<Omit<Fields<"client_tool_response">, "requestId">> {
  const tool = tools.find(({ name }) => name === request.name);
  if (!tool) throw new Error(`The tool ${request.name} is no longer offered.`);
  if (request.repeated && !tool.readOnly) throw new Error(RESTARTED);
  const parts = [await tool.run(request.input, { signal })].flat();
  const texts = parts.filter((part) => typeof part === "string");
  const images = parts.filter((part) => typeof part !== "string").map(imageOf);
  return { output: texts.join("\n"), ...(images.length > 0 && { images }) };
}

function imageOf(part: Uint8Array): wire.ImageAttachment {
  const bytes = Buffer.from(part instanceof Uint8Array ? part : []);
  const start = bytes.toString("latin1", 0, 12);
  const [mediaType] = SIGNATURES.find(([, signature]) => signature.test(start)) ?? [];
  if (mediaType) return { type: "image", mediaType, data: bytes.toString("base64") };
  throw new Error("The tool returned neither a text nor a PNG, JPEG, GIF or WebP image.");
}
