import assert from "node:assert/strict";
import { test } from "node:test";
import { Blocks, slug } from "../../../clients/vscode/webview/state/markdown";
import { seeded, split } from "./chance.mjs";

function treesOf(...pieces) {
  const blocks = new Blocks();
  const drawn = [];
  for (const piece of pieces) {
    const first = blocks.append(piece); // the view draws again only from here
    drawn.splice(first, Infinity, ...blocks.trees.slice(first));
  }
  return drawn;
}

const branches = (trees) =>
  trees.flatMap((tree) => (typeof tree === "string" ? [] : [tree, ...branches(tree.children)]));
const textOf = (tree) => (typeof tree === "string" ? tree : tree.children.map(textOf).join(""));
const targets = (text) => branches(treesOf(text)).flatMap(({ target }) => target ?? []);

const LINES = [
  ...["", "", "", "Some *words*", "more **words** and `code`  ", "# A title", "===", "---"],
  ...["- item", "  - inner", "1. one", "2. two", "   indented", "    code", "> quote", ">"],
  ...["```", "```python", "def f(): return '''", "~~~", "| a | b |", "|:-:|--:|", "a | b"],
  ...["[docs][1] and [2]", "[1]: https://example.com/one", "[2]:", "  cart.py", "'A title'"],
  ...["https://example.com/a_b", "www.example.com", "<b>html</b>", "\ttab", "😀"],
];

test("any split of a stream gives the trees of the whole", () => {
  for (let seed = 0; seed < 400; seed++) {
    const below = seeded(seed);
    const lines = Array.from({ length: 5 + below(20) }, () => LINES[below(LINES.length)]);
    const text = lines.join(["\n", "\n", "\r\n", "\r"][below(4)]);
    const pieces = split(text, below, [1, 6, 40][below(3)]);
    assert.deepEqual(treesOf(...pieces), treesOf(text), JSON.stringify(pieces));
  }
});

test("a link that is defined many blocks later works", () => {
  const text = "See [docs][1].\n\nTwo\n\nThree\n\nFour\n\n[1]: https://example.com/docs\n\nFive";
  const link = { tag: "a", target: { web: "https://example.com/docs" }, children: ["docs"] };
  assert.deepEqual(treesOf(...text)[0], { tag: "p", children: ["See ", link, "."] });
});

test("a link leads to a page, a file or a heading", () => {
  const expected = {
    "At https://example.com/a?b=1.": { web: "https://example.com/a?b=1" },
    "(www.example.com/a), then": { web: "https://www.example.com/a" },
    "[a](file:///p/my%20cart%231.py#L3-L5)": { file: "/p/my cart#1.py#L3" },
    "[a](file://localhost/p/a.py)": { file: "/p/a.py" },
    "In file:///p/cart.py:3.": { file: "/p/cart.py:3" },
    "[a](cart.py:12)": { file: "cart.py:12" },
    "[a](docs/größe.md#set-up)": { file: "docs/größe.md" },
    "[a](#größe-2-of-it)": { heading: slug("Größe: 2 of it!") },
  };
  for (const [text, target] of Object.entries(expected))
    assert.deepEqual(targets(text), [target], text);
});

test("nothing else is a link, an image or HTML", () => {
  const text = `cart.py README.md me@example.com //example.com [a](javascript:x) [b](command:x)
    [c](data:text/html,x) [d](file://example.com/share) [e](//example.com) [f](%5C%5Chost)
    [g](vscode://x) ![h](https://example.com/h.png) <a href="x">i</a> <script>j</script>`;
  const tags = new Set(branches(treesOf(text)).map(({ tag }) => tag));
  assert.deepEqual(tags, new Set(["p", "span", "br"]));
});

test("code is coloured, and keeps every character", () => {
  const code = 'def f(a):\n\treturn "<b>&amp;"  # why\n';
  for (const [info, isColoured] of [
    ["py", true],
    ["Python title=a", true],
    ["odd", false],
    ["", false],
  ]) {
    const [block] = treesOf(`\`\`\`${info}\n${code}\`\`\``);
    assert.equal(textOf(block), code);
    assert.equal(
      branches([block]).some((each) => each.className === "hljs-keyword"),
      isColoured,
    );
  }
});

test("a table keeps the alignment of its columns", () => {
  const cells = branches(treesOf("a|b|c\n-|:-:|-:\n1|2|3")).filter(({ tag }) => tag === "td");
  assert.deepEqual(
    cells.map(({ className }) => className),
    [undefined, "center", "right"],
  );
});

test("a steady stream is parsed a bounded number of times over, whatever its length", () => {
  /** Counts the characters that are drawn, at one character of the stream to the millisecond. */
  function work(text) {
    const blocks = new Blocks();
    let total = 0;
    for (let start = 0; start < text.length;) {
      const end = start + Math.max(30, Math.ceil(blocks.pauseMilliseconds));
      const first = blocks.append(text.slice(start, end));
      total += blocks.trees.slice(first).map(textOf).join("").length;
      start = end;
    }
    return total;
  }
  const line = "A line of some forty characters, or so.\n";
  const texts = {
    paragraphs: `${line}\n`.repeat(1000),
    fence: `\`\`\`\n${line.repeat(1000)}`,
    list: `- ${line}`.repeat(1000),
    definition: `[1]: a.py\n\n${`${line}\n`.repeat(1000)}`,
  };
  // To parse all of it again for each piece would come to 700 times.
  for (const [name, text] of Object.entries(texts)) assert.ok(work(text) < 50 * text.length, name);
});
