import { basename, dirname } from "node:path";
import type { Client, Session } from "lurus-client";
import type { Command, Suggestion } from "./messages";

const MAX_SUGGESTIONS = 30;

/** The `/name`s that the extension serves itself. */
export const BUILT_IN = new Map<Command, string>([
  ["new", "Start a new chat"],
  ["sessions", "Go back to an earlier chat"],
  ["model", "Choose the model"],
  ["mode", "Choose what lurus may do"],
  ["compact", "Summarise the chat, to free its context"],
]);

/** Completes `@path` and `/command`. */
export class Completion {
  #files: Promise<string[]> | undefined;
  #typed = "";

  async suggest(client: Client, session: Session, word: string): Promise<Suggestion[]> {
    const query = word.slice(1).toLowerCase();
    if (word.startsWith("/")) {
      const ours = [...BUILT_IN].map(([name, description]) => ({
        name,
        description,
        argumentHint: "",
      }));
      const theirs = (await session.commands()).filter(
        ({ name }) => !BUILT_IN.has(name as Command),
      );
      return best([...theirs, ...ours], ({ name }) => name, query).map((command) => ({
        insert: `/${command.name}`,
        label: `/${command.name} ${command.argumentHint}`,
        detail: command.description,
      }));
    }
    // The project is listed once for each word, and not for each letter.
    if (!this.#files || word === "@" || !word.startsWith(this.#typed)) {
      this.#files = client.list("file_list", { cwd: session.state.cwd });
      this.#typed = word;
    }
    return best(await this.#files, (path) => path, query).map((path) => ({
      insert: /[\s@`]/.test(path) ? `@"${path}"` : `@${path}`,
      label: basename(path),
      detail: path.includes("/") ? dirname(path) : "",
    }));
  }
}

/** Puts first what starts with the query, then what holds it, and short names before long ones. */
function best<T>(items: T[], nameOf: (item: T) => string, query: string): T[] {
  return items
    .flatMap((item) => {
      const name = nameOf(item).toLowerCase();
      if (!name.includes(query)) return [];
      return { item, rank: name.length + (basename(name).startsWith(query) ? 0 : 10_000) };
    })
    .sort((one, other) => one.rank - other.rank)
    .slice(0, MAX_SUGGESTIONS)
    .map(({ item }) => item);
}
