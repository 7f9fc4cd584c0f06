// The transcript, as a fold of entries. It holds only what a session's history also has, so a chat
// looks the same live and after a reload. All that passes is in status.ts.
import type { Assistant, Done, ToolInput, ToolUseEnd, UserMessage } from "lurus-client";
import type { Button, Changes, Entry, Level } from "../../src/messages";

export type Item = Message | DroppedSteer | Speech | Call | Note | Ending;

export type Message = { type: "message" } & Pick<
  UserMessage,
  "text" | "steer" | "shell" | "promptNumber" | "attachments"
>;

export interface DroppedSteer {
  type: "dropped";
  text: string;
}

/** What an agent says, or thinks, between two calls or messages. */
export interface Speech {
  type: "speech";
  voice: Assistant["subtype"];
  /** They stay apart, so that reading the new ones does not copy the old ones. */
  fragments: string[];
  isWhole: boolean;
  /** The thoughts of a turn that failed are not stored, so they are no longer shown. */
  isVoid?: boolean;
}

export interface Call {
  type: "call";
  id: string;
  name: string;
  input?: Unaddressed<ToolInput>;
  end?: Unaddressed<ToolUseEnd>;
  /** A subagent's calls and words. */
  items: Item[];
}

export interface Note {
  type: "note";
  level: Level;
  text: string;
  button?: Button;
}

export interface Ending {
  type: "ending";
  promptNumber: number;
  done: Pick<Done, "status" | "error" | "changedFiles" | "uncertainChanges">;
  /** A command may have changed ignored files, which `done` does not name. */
  ranCommand: boolean;
  changes?: Changes;
}

type Unaddressed<T> = Omit<T, "id" | "sessionId" | "promptNumber">;

export class Transcript {
  readonly items: Item[] = [];
  readonly #calls = new Map<string, Call>();
  readonly #endings = new Map<number, Ending>();
  /** What each agent is still saying, by the list that holds its items. */
  readonly #speeches = new Map<Item[], Speech[]>();
  #prompt = { number: 0, ranCommand: false, dropped: [] as DroppedSteer[] };
  #changed = new Set<Item>();

  /** Returns the items that are new or have changed, at any depth. */
  add(entries: Entry[]): Set<Item> {
    this.#changed = new Set();
    for (const entry of entries) this.#take(entry);
    return this.#changed;
  }

  #take(entry: Entry): void {
    switch (entry.type) {
      case "user_message": {
        const { text, steer, shell, promptNumber, attachments = [] } = entry;
        if (!steer) this.#prompt = { number: promptNumber, ranCommand: false, dropped: [] };
        this.#endSpeeches(this.items);
        return this.#append({ type: "message", text, steer, shell, promptNumber, attachments });
      }
      case "assistant":
        return this.#say(entry);
      case "tool_use_begin": {
        const parent = this.#calls.get(entry.parentToolUseId ?? "");
        const call: Call = { type: "call", id: entry.toolUseId, name: entry.name, items: [] };
        this.#calls.set(call.id, call);
        this.#endSpeeches(parent?.items ?? this.items);
        return this.#append(call, parent);
      }
      case "tool_input":
      case "tool_use_end":
        return this.#describe(entry);
      case "done":
        return this.#end(entry);
      case "changes":
        return this.#change(this.#endings.get(entry.promptNumber), { changes: entry });
      case "note":
        return this.#append({ ...entry });
      case "system":
        // A hook drops a steer at once, but the history tells of it only at the prompt's end.
        if (entry.subtype === "notice" && entry.code === "steer_dropped")
          this.#prompt.dropped.push({ type: "dropped", text: entry.text ?? entry.message });
        if (entry.subtype === "retry" && !entry.parentToolUseId) this.#voidThoughts();
        if (entry.subtype === "compacted" && !entry.parentToolUseId) {
          const text = "Earlier messages were summarised, to free the context.";
          this.#append({ type: "note", level: "info", text });
        }
    }
  }

  /** An answer that was cut goes on where it stopped, whatever thoughts or notes came between. */
  #say({ subtype: voice, text, parentToolUseId }: Assistant): void {
    if (voice === "thinking" && parentToolUseId) return; // a subagent's thoughts are not stored
    const parent = this.#calls.get(parentToolUseId ?? "");
    const items = parent?.items ?? this.items;
    const open = this.#speeches.get(items) ?? [];
    let speech = open.find((each) => each.voice === voice);
    if (!speech) {
      speech = { type: "speech", voice, fragments: [], isWhole: false };
      this.#speeches.set(items, [...open, speech]);
      this.#append(speech, parent);
    }
    speech.fragments.push(text);
    this.#changed.add(speech);
  }

  #describe(entry: ToolInput | ToolUseEnd): void {
    const { id, sessionId, promptNumber, ...fields } = entry;
    const call = this.#calls.get(entry.toolUseId);
    if (!call) return;
    if (fields.type === "tool_input") return this.#change(call, { input: fields });
    this.#endSpeeches(call.items);
    this.#change(call, { end: fields });
    if (call.input?.kind === "command" && fields.status !== "denied")
      this.#prompt.ranCommand = true;
  }

  #end(done: Done): void {
    const { number: promptNumber, ranCommand, dropped } = this.#prompt;
    if ((done.promptNumber ?? promptNumber) !== promptNumber) return; // that one never began
    const { status, error, changedFiles, uncertainChanges = [] } = done;
    const ending: Ending = {
      type: "ending",
      promptNumber,
      done: { status, error, changedFiles, uncertainChanges },
      ranCommand,
    };
    this.#endings.set(promptNumber, ending);
    if (status !== "success") this.#voidThoughts();
    this.#endSpeeches(this.items);
    for (const item of [...dropped.splice(0), ending]) this.#append(item);
  }

  #voidThoughts(): void {
    const open = this.#speeches.get(this.items) ?? [];
    const index = open.findIndex(({ voice }) => voice === "thinking");
    if (index >= 0) this.#change(open.splice(index, 1)[0], { isVoid: true });
  }

  #endSpeeches(items: Item[]): void {
    for (const speech of this.#speeches.get(items) ?? []) this.#change(speech, { isWhole: true });
    this.#speeches.delete(items);
  }

  #append(item: Item, parent?: Call): void {
    (parent?.items ?? this.items).push(item);
    this.#changed.add(item);
    if (parent) this.#changed.add(parent);
  }

  #change<T extends Item>(item: T | undefined, fields: Partial<T>): void {
    if (item) this.#changed.add(Object.assign(item, fields));
  }
}
