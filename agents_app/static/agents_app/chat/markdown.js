// A reply's text as the server renders it. In mid-stream, each finished block is rendered once.

import { element } from "./dom.js";

const PAUSE_MS = 60;
// An unfinished block longer than this is rendered again only once it has grown by a share of its
// length, which keeps the work linear. Until then its new words are shown as they are.
const LONG_BLOCK = 2000;
const GROWTH = 1.2;
const MAX_LENGTH = 200_000; // The server renders no more.

const FENCE = /^\s*(`{3,}|~{3,})(.*)/;
const CONTINUES_A_BLOCK = /^(\s|[-+*]\s|\d+[.)]\s)/;

// The only HTML that enters the page is what agents_app/live/markdown.py made.
const rules = { createHTML: (html) => html };
const policy = globalThis.trustedTypes?.createPolicy("agent-chat", rules) ?? rules;
const parse = (html) => [...element("template", { innerHTML: policy.createHTML(html) }).content.children];

export class MarkdownView {
  node = element("div", { className: "ac-markdown", dir: "auto" });
  #render;
  #part;
  #html;
  #working = false;
  #blocks = new Blocks();
  #settled = 0; // The text up to here is on the page for good.
  #shown = 0; // And up to here, for now, in the `#tail` nodes.
  #tail = [];
  #unrendered = new Text();

  constructor({ render }) {
    this.#render = render;
  }

  get spoken() {
    return this.#html === undefined ? this.#part.text : [...this.node.children].map(words).join(" ");
  }

  update(part) {
    const replaced = this.#part && part !== this.#part && !part.text.startsWith(this.#part.text);
    const restarted = this.#html !== undefined || replaced;
    this.#part = part;
    if (part.html === undefined) {
      if (restarted) this.#restart();
      this.#catchUp();
    } else if (part.html !== this.#html) this.node.replaceChildren(...parse(part.html));
    this.#html = part.html;
  }

  /** What is on the page stays until there is something to put in its place. */
  #restart() {
    this.#blocks = new Blocks();
    this.#settled = this.#shown = 0;
    this.#tail = [...this.node.childNodes];
  }

  async #catchUp() {
    if (this.#working) return;
    this.#working = true;
    while (this.#part.html === undefined && this.#shown < this.#part.text.length && (await this.#step())) {
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
    this.#working = false;
  }

  /** Returns whether it is worth another step before more text comes. */
  async #step() {
    const { text, state } = this.#part;
    const blocks = this.#blocks;
    const cut = this.#settled || state === "streaming" ? blocks.finishedUpTo(text) : 0;
    const rendered = this.#shown - this.#settled;
    const grewLittle = rendered > LONG_BLOCK && text.length - this.#settled < rendered * GROWTH;
    if (cut === this.#settled && grewLittle && state === "streaming") return this.#showUnrendered();

    const pieces = [text.slice(this.#settled, cut), text.slice(cut)];
    const [finished, open] = await Promise.all(pieces.map((piece) => this.#nodesOf(piece)));
    if (this.#part.html !== undefined || blocks !== this.#blocks) return true;
    if (finished === null || open === null) return this.#showUnrendered();
    for (const node of [...this.#tail, this.#unrendered]) node.remove();
    this.#tail = open;
    this.node.append(...finished, ...this.#tail);
    [this.#settled, this.#shown] = [cut, text.length];
    return true;
  }

  /** Null if the server cannot be asked now. */
  async #nodesOf(text) {
    if (text.length > MAX_LENGTH) return [element("pre", {}, text)];
    const html = text && (await this.#render(text));
    return html === null ? null : parse(html);
  }

  #showUnrendered() {
    this.#unrendered.data = this.#part.text.slice(this.#shown);
    ([...this.node.querySelectorAll("p, li, pre > code")].at(-1) ?? this.node).append(this.#unrendered);
    return false;
  }
}

const words = (node) => node.textContent;

/** Finds where growing Markdown can be cut so that each side renders as it would in the whole. */
class Blocks {
  #read = 0;
  #cut = 0;
  #fence = null;
  #afterBlank = false;

  finishedUpTo(text) {
    for (let end; (end = text.indexOf("\n", this.#read)) >= 0; this.#read = end + 1) {
      const line = text.slice(this.#read, end);
      const [, fence, rest] = FENCE.exec(line) ?? [];
      if (this.#fence) {
        if (fence?.startsWith(this.#fence) && !rest.trim()) this.#fence = null;
      } else {
        if (this.#afterBlank && line && !CONTINUES_A_BLOCK.test(line)) this.#cut = this.#read;
        if (fence && !rest.includes("`")) this.#fence = fence;
      }
      this.#afterBlank = !line.trim();
    }
    return this.#cut;
  }
}
