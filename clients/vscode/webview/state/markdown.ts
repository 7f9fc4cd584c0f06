// Markdown as plain trees. Tags come from the parser's fixed set, and no HTML is ever written or read.
import { common, createLowlight } from "lowlight";
import MarkdownIt, { type Env, type Token } from "markdown-it";

const MAX_COLOURED_CHARACTERS = 100_000;
const CHARACTERS_PER_MILLISECOND = 40;

export type Tree = string | Branch;

export interface Branch {
  /** An HTML tag, or `copy` for the button of a code block. */
  tag: string;
  className?: string;
  start?: number;
  target?: Target;
  children: Tree[];
}

export type Target = { web: string } | { file: string } | { heading: string };

type Coloured = ReturnType<typeof colours.highlight>["children"][number];

const colours = createLowlight(common);
const parser = MarkdownIt({ html: false, linkify: true });
parser.validateLink = () => true; // `targetOf` says where a link may lead
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // `cart.py` is no web site
parser.linkify.add("//", null).add("file:", { validate: addressLength(/^\/\/\//) });
parser.linkify.add("www.", {
  validate: addressLength(/^[\w-]+\.\w/),
  normalize: (match) => void (match.url = `https://${match.url}`),
});

/** Markdown that arrives in pieces. Only its last blocks are parsed again. */
export class Blocks {
  readonly trees: Tree[] = [];
  /** How many of the trees can no longer change, and the text that they came from. */
  #settled = { count: 0, text: "" };
  #open = "";

  /**
   * How long to let pieces gather before the next `append`. It grows with what must be parsed again,
   * so each second of a stream costs the same, even within a single block of any length.
   */
  get pauseMilliseconds(): number {
    return this.#open.length / CHARACTERS_PER_MILLISECOND;
  }

  /** Returns the index of the first tree that may have changed. */
  append(text: string): number {
    this.#open = (this.#open + text).replace(/\r\n|\r(?!$)/g, "\n");
    const env: Env = {};
    const tokens = parser.parse(this.#open, env);
    // A link's definition reaches every block, so a text that has one is parsed whole.
    if (env.references && this.#settled.count > 0) {
      this.#open = this.#settled.text + this.#open;
      this.#settled = { count: 0, text: "" };
      return this.append("");
    }
    const first = this.#settled.count;
    this.trees.length = first;
    for (const tree of treesOf(tokens)) this.trees.push(tree);
    if (!env.references) this.#settle(tokens);
    return first;
  }

  /** Leaves two blocks open, since a half-written one may yet continue the one before it. */
  #settle(tokens: Token[]): void {
    const starts = tokens.filter(({ level, nesting }) => level === 0 && nesting >= 0);
    if (starts.length <= 2) return;
    const lines = this.#open.split("\n");
    const cut = starts.at(-2)?.map?.[0] ?? 0;
    const text = `${this.#settled.text}${lines.slice(0, cut).join("\n")}\n`;
    this.#settled = { count: this.trees.length - 2, text };
    this.#open = lines.slice(cut).join("\n");
  }
}

/** Returns the name by which a `#part` link finds a heading. */
export function slug(heading: string): string {
  const words = heading.toLowerCase().replace(/[^\p{L}\p{N}\s_-]/gu, "");
  return words.trim().replace(/\s/g, "-");
}

function treesOf(tokens: Token[]): Tree[] {
  const root: Tree[] = [];
  const parents: Branch[] = [];
  for (const token of tokens) {
    if (token.hidden) continue;
    const siblings = parents.at(-1)?.children ?? root;
    if (token.nesting === 1) {
      const branch = container(token);
      siblings.push(branch);
      parents.push(branch);
    } else if (token.nesting === -1) {
      parents.pop();
    } else {
      for (const tree of leaves(token)) if (tree) siblings.push(tree);
    }
  }
  return root;
}

function container(token: Token): Branch {
  const { tag } = token;
  if (tag === "ol") return { tag, start: Number(token.attrGet("start") ?? 1), children: [] };
  if (tag === "a") {
    const target = targetOf(String(token.attrGet("href")));
    return target ? { tag, target, children: [] } : { tag: "span", children: [] };
  }
  const className = /center|right/.exec(String(token.attrGet("style")))?.[0]; // of a table's column
  return className ? { tag, className, children: [] } : { tag, children: [] };
}

function leaves({ type, tag, content, children, attrs, info }: Token): Tree[] {
  switch (type) {
    case "inline":
      return treesOf(children ?? []);
    case "code_inline":
      return [{ tag: "code", children: [content] }];
    case "fence":
    case "code_block": {
      const pre = { tag: "pre", children: coloured(content, /[\w+#-]+/.exec(info)?.[0] ?? "") };
      return [{ tag: "div", className: "code", children: [pre, { tag: "copy", children: [] }] }];
    }
    case "image": // loading it would tell its host whatever the model put into the address
      return [`[image: ${content || attrs?.[0]?.[1]}]`];
    case "softbreak":
    case "hardbreak":
    case "hr":
      return [{ tag, children: [] }];
    default:
      return [content];
  }
}

function coloured(code: string, language: string): Tree[] {
  if (code.length > MAX_COLOURED_CHARACTERS || !colours.registered(language)) return [code];
  return colours.highlight(language, code).children.map(span);
}

function span(node: Coloured): Tree {
  if (node.type !== "element") return "value" in node ? node.value : "";
  const className = [node.properties.className].flat().join(" ");
  return { tag: "span", className, children: node.children.map(span) };
}

/** A link leads to a web page, a file on this machine, a heading of its answer, or nowhere. */
function targetOf(address: string): Target | undefined {
  if (/^https?:\/\//i.test(address)) return { web: address };
  const [, place = "", part = ""] = /^([^#]*)#?(.*)$/s.exec(address) ?? [];
  if (!place) return part ? { heading: slug(decoded(part)) } : undefined;
  const path = decoded(place.replace(/^file:(\/\/(localhost)?(?=\/))?/i, ""));
  if (/^[\w+.-]+:(?!\d)|^[/\\]{2}/.test(path)) return undefined;
  const line = /^L\d+/.exec(part)?.[0];
  return { file: line ? `${path}#${line}` : path };
}

function decoded(text: string): string {
  return parser.utils.lib.mdurl.decode(text, "");
}

/** Measures a bare address that goes on as `start` says, without its sentence's punctuation. */
function addressLength(start: RegExp): (text: string, position: number) => number {
  return (text, position) => {
    const rest = /^[^\s<>()"]*[^\s<>()"'.,;:!?]/.exec(text.slice(position))?.[0] ?? "";
    return start.test(rest) ? rest.length : 0;
  };
}
