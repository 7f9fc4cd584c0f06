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

export async function paged<T extends keyof Items, Item = Items[T]>(
  connection: Connection,
  type: T,
  fields: Fields<T>,
  field: string = FIELDS[type],
): Promise<Item[]> {
  const pages: Item[][] = [];
  for (;;) {
    const page = await connection.request(type, fields);
    pages.push(Reflect.get(page, field) as Item[]);
    if (page.nextCursor === null) return pages.flat() as Item[];
    fields = { ...fields, cursor: page.nextCursor };
  }
}
