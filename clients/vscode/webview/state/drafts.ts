import type { Words } from "../../src/messages";
import { EMPTY, withReturned, type Draft } from "./keys";

type Store = Pick<Storage, "getItem" | "setItem" | "removeItem">;

/** This window's drafts, one for each chat. The store takes them through a reload. */
export class Drafts {
  readonly #drafts = new Map<string, Draft>();

  constructor(
    private readonly store: Store,
    private readonly onTyped: (chat: string, text: string) => void,
  ) {}

  get(chat: string): Draft {
    return this.#find(chat) ?? EMPTY;
  }

  set(chat: string, draft: Draft): void {
    const { images, ...rest } = draft;
    const before = this.get(chat);
    this.#drafts.set(chat, draft);
    this.#write(`draft:${chat}`, rest);
    // They are large, so they are not written again for each key.
    if (images !== before.images) this.#write(`images:${chat}`, images);
    if (draft.text !== before.text) this.onTyped(chat, draft.text);
  }

  giveBack(chat: string, words: Words): void {
    this.set(chat, withReturned(this.get(chat), words));
  }

  /** Takes over what a closed window left, unless this one has had a draft of its own. */
  inherit(chat: string, text: string): void {
    if (!this.#find(chat)) this.set(chat, { text, images: [] });
  }

  /** Returns the hunks that the user has left out of a request. */
  unticked(chat: string, requestId: string): Set<number> {
    return new Set(JSON.parse(this.store.getItem(`unticked:${chat}`) ?? "{}")[requestId]);
  }

  keepUnticked(chat: string, requestId: string, hunks: Set<number>): void {
    this.#write(`unticked:${chat}`, { [requestId]: [...hunks] });
  }

  #find(chat: string): Draft | undefined {
    const stored = !this.#drafts.has(chat) && this.store.getItem(`draft:${chat}`);
    if (stored) {
      const images = JSON.parse(this.store.getItem(`images:${chat}`) ?? "[]");
      const draft: Draft = { ...JSON.parse(stored), images };
      this.#drafts.set(chat, draft);
      if (draft.text) this.onTyped(chat, draft.text); // or it would pass for a closed window's
    }
    return this.#drafts.get(chat);
  }

  #write(key: string, value: unknown): void {
    try {
      this.store.setItem(key, JSON.stringify(value));
    } catch {
      this.store.removeItem(key); // the store is full, and an older value must not come back
    }
  }
}
