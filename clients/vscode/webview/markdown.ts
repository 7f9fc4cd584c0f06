import MarkdownIt, { type Token } from "markdown-it";
import { button, h, icon, titled } from "./dom";

const parser = MarkdownIt({ html: false });

/** Markdown that arrives in pieces. Only its last blocks are drawn again. */
export class Markdown {
  readonly element = h("div", "markdown");
  #open = "";
  #drawn: ChildNode[] = [];

  append(text: string): void {
    const lines = (this.#open + text).split(/\r\n|\r(?!$)|\n/);
    const tokens = parser.parse(lines.join("\n"), {});
    // A last block that is half written may yet turn out to continue the one before it.
    const starts = tokens.filter(({ level, nesting }) => level === 0 && nesting >= 0);
    const unsettled = starts.at(-2);
    const cut = unsettled ? tokens.indexOf(unsettled) : 0;
    this.#open = lines.slice(unsettled?.map?.[0] ?? 0).join("\n");
    for (const node of this.#drawn) node.remove();
    const last = draw(tokens.slice(cut));
    this.#drawn = [...last.childNodes];
    this.element.append(draw(tokens.slice(0, cut)), last);
  }
}

/** Tags come from the parser's fixed set. Of attributes, only a web link's address is the model's. */
function draw(tokens: Token[]): DocumentFragment {
  const root = document.createDocumentFragment();
  const parents: ParentNode[] = [];
  for (const token of tokens) {
    if (token.hidden) continue;
    const parent = parents.at(-1) ?? root;
    if (token.nesting === 1) parents.push(parent.appendChild(container(token)));
    else if (token.nesting === -1) parents.pop();
    else parent.append(leaf(token));
  }
  return root;
}

function container(token: Token): HTMLElement {
  if (token.tag === "a") return link(String(token.attrGet("href")));
  const element = document.createElement(token.tag);
  if (element instanceof HTMLOListElement) element.start = Number(token.attrGet("start") ?? 1);
  return element;
}

function leaf({ type, tag, content, children, attrs }: Token): Node | string {
  switch (type) {
    case "inline":
      return draw(children ?? []);
    case "code_inline":
      return h("code", "", content);
    case "fence":
    case "code_block": {
      const copy = button(
        "quiet copy",
        () => void navigator.clipboard.writeText(content),
        icon("copy"),
      );
      return h("div", "code", h("pre", "", content), titled(copy, "Copy"));
    }
    case "image": // loading it would tell its host whatever the model put into the address
      return `[image: ${content || attrs?.[0]?.[1]}]`;
    case "softbreak":
    case "hardbreak":
    case "hr":
      return document.createElement(tag);
    default:
      return content;
  }
}

/** VS Code opens a web link, after asking about unknown sites. A path opens in the editor. */
function link(address: string): HTMLElement {
  if (/^https?:\/\//i.test(address))
    return Object.assign(h("a"), { href: address, title: address });
  if (/^[\w+.-]+:(?!\d)/.test(address)) return h("span");
  const path = parser.normalizeLinkText(address);
  return Object.assign(button("link", { type: "openFile", path }), { title: path });
}
