import { announce, button, fill, h, icon, titled } from "./dom";
import { Blocks, slug, type Branch, type Target, type Tree } from "./state/markdown";

const SIGN_MILLISECONDS = 2000;
/** Blocks stand in groups, so that the browser can skip those of a long answer that are out of sight. */
const GROUP_BLOCKS = 40;

/** Draws Markdown as it arrives. What has not changed keeps its nodes, and so its selection. */
export class Markdown {
  readonly element = h("div", "markdown");
  readonly #blocks = new Blocks();
  readonly #groups: { element: HTMLElement; shown: Tree[] }[] = [];
  #gathered = "";
  #pause: ReturnType<typeof setTimeout> | undefined;

  append(text: string, isWhole: boolean): this {
    this.#gathered += text;
    if (isWhole || this.#pause === undefined) this.#draw();
    return this;
  }

  #draw(): void {
    clearTimeout(this.#pause);
    this.#pause = undefined;
    if (!this.#gathered) return;
    const first = this.#blocks.append(this.#gathered);
    this.#gathered = "";
    this.#drawFrom(Math.floor(first / GROUP_BLOCKS));
    this.#pause = setTimeout(() => this.#draw(), this.#blocks.pauseMilliseconds);
  }

  #drawFrom(firstGroup: number): void {
    const { trees } = this.#blocks;
    const count = Math.ceil(trees.length / GROUP_BLOCKS);
    for (const { element } of this.#groups.splice(count)) element.remove();
    for (let index = firstGroup; index < count; index++) {
      const element = this.#groups[index]?.element ?? this.element.appendChild(h("div", "group"));
      const shown = trees.slice(index * GROUP_BLOCKS, (index + 1) * GROUP_BLOCKS);
      patch(element, this.#groups[index]?.shown ?? [], shown);
      this.#groups[index] = { element, shown };
      this.#groups[index - 2]?.element.classList.add("earlier");
    }
  }
}

/** Makes the children of `parent`, which show `before`, show `after`. */
function patch(parent: Node, before: Tree[], after: Tree[]): void {
  const nodes = [...parent.childNodes].slice(0, before.length).reverse();
  for (const [index, tree] of after.entries()) {
    const [node, old] = [nodes.pop(), before[index]];
    if (old === tree) continue;
    if (!node || old === undefined) parent.appendChild(create(tree));
    else if (typeof old === "string" && typeof tree === "string") retype(node as Text, old, tree);
    else if (typeof old !== "string" && typeof tree !== "string" && isAlike(old, tree))
      patch(node, old.children, tree.children);
    else node.replaceWith(create(tree));
  }
  for (const node of nodes) node.remove();
}

function retype(node: Text, before: string, after: string): void {
  if (after.startsWith(before)) node.appendData(after.slice(before.length));
  else node.data = after;
}

function isAlike(one: Branch, other: Branch): boolean {
  return (
    one.tag === other.tag &&
    one.className === other.className &&
    one.start === other.start &&
    JSON.stringify(one.target) === JSON.stringify(other.target)
  );
}

function create(tree: Tree): Node {
  if (typeof tree === "string") return document.createTextNode(tree);
  if (tree.tag === "copy") return copyButton();
  const element = tree.target ? link(tree.target) : document.createElement(tree.tag);
  if (tree.className) element.className = tree.className;
  if (tree.start !== undefined) element.setAttribute("start", String(tree.start));
  for (const child of tree.children) element.append(create(child));
  return element;
}

/** VS Code opens a web link, after asking about unknown sites. A path opens in the editor. */
function link(target: Target): HTMLElement {
  if ("web" in target) return Object.assign(h("a"), { href: target.web, title: target.web });
  if ("file" in target) {
    const open = button("link", { type: "openFile", path: target.file });
    return Object.assign(open, { title: target.file });
  }
  const jump = button("link", () => {
    const headings = jump.closest(".markdown")?.querySelectorAll<HTMLElement>("h1,h2,h3,h4,h5,h6");
    const heading = [...(headings ?? [])].find((each) => slug(each.textContent) === target.heading);
    if (!heading) return announce("This answer has no such heading.");
    Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
    heading.scrollIntoView();
  });
  return jump;
}

function copyButton(): HTMLElement {
  const copy = titled(
    button("quiet copy", () => void copyCode(), icon("copy")),
    "Copy",
  );
  async function copyCode(): Promise<void> {
    const code = copy.previousElementSibling?.textContent ?? "";
    const [mark, sign] = await navigator.clipboard.writeText(code).then(
      () => ["check", "Copied"] as const,
      () => ["error", "Not copied"] as const,
    );
    fill(copy, [icon(mark), h("span", "sign", sign)]);
    announce(sign);
    setTimeout(() => fill(copy, [icon("copy")]), SIGN_MILLISECONDS);
  }
  return copy;
}
