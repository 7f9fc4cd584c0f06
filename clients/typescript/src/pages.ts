import type { Connection, Fields } from "./connection.js";
import type { Event, SessionEntry } from "./protocol.js";

/** The item of each request whose result comes in pages. */
export interface Items {
  file_list: string;
  models: string;
  session_list: SessionEntry;
  session_history: Event;
}

const FIELDS = {
  file_list: "files",
  models: "models",
  session_list: "sessions",
  session_history: "events",
} as const;

export async function paged<T extends keyof Items>(
  connection: Connection,
  type: T,
  fields: Fields<T>,
): Promise<Items[T][]> {
  const pages: Items[T][][] = [];
  for (;;) {
    const page = await connection.request(type, fields);
    pages.push(Reflect.get(page, FIELDS[type]) as Items[T][]);
    if (page.nextCursor === null) return pages.flat() as Items[T][];
    fields = { ...fields, cursor: page.nextCursor };
  }
}
