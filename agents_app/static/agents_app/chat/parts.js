// A view for each kind of part. Each has a `node`, an `update(part, message)`, and maybe words to be `spoken`.

import { element, setText } from "./dom.js";
import { download, isOwn, preview } from "./files.js";
import { MarkdownView } from "./markdown.js";
import { ToolCallView } from "./tool-call.js";

/** The class that shows a part, if there is anything to show. */
export function viewFor(part, role) {
  const { type } = part;
  if (role === "system") return undefined;
  if (type === "text" && part.text) return role === "assistant" ? MarkdownView : TextView;
  if (type === "reasoning" && part.text) return ReasoningView;
  if (type === "file" || type === "reasoning-file") return FileView;
  if (type === "source-url" || type === "source-document") return SourceView;
  if (type.startsWith("tool-") || type === "dynamic-tool") return ToolCallView;
  return undefined;
}

class TextView {
  node = element("div", { className: "ac-text", dir: "auto" });

  update({ text }) {
    setText(this.node, text);
  }
}

class ReasoningView {
  #text = new TextView();

  constructor({ translate }) {
    const summary = element("summary", {}, translate("reasoning"));
    this.node = element("details", { className: "ac-reasoning" }, summary, this.#text.node);
  }

  update(part) {
    this.#text.update(part);
  }
}

class SourceView {
  node = element("div", { className: "ac-source" });
  #translate;

  constructor({ translate }) {
    this.#translate = translate;
  }

  update({ url, title, filename }) {
    const label = this.#translate("source", { name: title || filename || url || this.#translate("file") });
    if (this.node.textContent !== label) this.node.replaceChildren(link(url, label));
  }
}

class FileView {
  node = element("div", { className: "ac-file" });
  spoken;
  #translate;
  #url;

  constructor({ translate }) {
    this.#translate = translate;
  }

  async update({ url, filename, mediaType }) {
    if (url === this.#url) return;
    this.#url = url;
    const name = (this.spoken = String(filename || this.#translate("file")));
    // A remote file is only ever a link: fetching it would tell its host who is reading.
    if (!isOwn(url)) return this.node.replaceChildren(link(url, name));
    const onclick = () => download(url, name);
    const button = element("button", { type: "button", onclick }, element("bdi", {}, name));
    this.node.replaceChildren(button);
    const picture = /^image\//.test(mediaType) && (await preview(url));
    if (picture) button.prepend(picture);
  }
}

function link(href, label) {
  if (!/^(https?:\/\/|\/)/i.test(href)) return element("span", {}, label);
  return element("a", { href, target: "_blank", rel: "noopener noreferrer nofollow" }, label);
}
