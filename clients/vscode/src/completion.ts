import { basename, dirname } from "node:path";
import type { Client, CommandEntry, Session } from "lurus-client";
import type { Command, Suggestion } from "./messages";

const MAX_SUGGESTIONS = 30;

/** The `/name`s that the extension serves itself. */
const BUILT_IN: (CommandEntry & { name: Command })[] = [
  { name: "new", argumentHint: "", description: "Start a new chat" },
  { name: "fork", argumentHint: "", description: "Go on in a copy of this chat" },
  { name: "sessions", argumentHint: "", description: "Go back to an earlier chat" },
  { name: "rename", argumentHint: "[title]", description: "Give the chat a title" },
  { name: "model", argumentHint: "[name]", description: "Choose the model" },
  { name: "mode", argumentHint: "[agent|auto|plan|ask]", description: "Choose what lurus may do" },
  { name: "context", argumentHint: "", description: "Show what fills the context" },
  {
    name: "compact",
    argumentHint: "[focus]",
    description: "Summarise the chat, to free its context",
  },
  { name: "apply", argumentHint: "", description: "Bring a worktree's changes home" },
];

/** Returns the extension's own command with which a message begins, if it does. */
export function builtIn(text: string): { command: Command; argument: string } | undefined {
  const [, name, argument = ""] = /^\/(\S+)\s*(.*)$/s.exec(text) ?? [];
  const found = BUILT_IN.find((each) => each.name === name);
  if (found && argument && !found.argumentHint) throw new Error(`/${name} takes no words.`);
  return found && { command: found.name, argument };
}

/** Completes `@path` and `/command`. */
export class Completion {
  #files: Promise<string[]> | undefined;
  #typed = "";

  async suggest(client: Client, session: Session, word: string): Promise<Suggestion[]> {
    const query = word.slice(1).toLowerCase();
    if (word.startsWith("/")) {
      const theirs = (await session.commands()).filter(
        ({ name }) => !BUILT_IN.some((ours) => ours.name === name),
      );
      return best([...theirs, ...BUILT_IN], ({ name }) => name, query).map((command) => ({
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
