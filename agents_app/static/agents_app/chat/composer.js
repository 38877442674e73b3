// The box that a message is written in, and its attachments.

import { userMessage } from "./conversation.js";
import { element } from "./dom.js";
import { ACCEPTED, bytesOf, filePart, formatSize, mediaTypeOf } from "./files.js";

const BASE64_GROWTH = 4 / 3;
const IME_KEY = 229;

export class Composer {
  input;
  #send;
  #list;
  #options;
  #files = [];
  #filesElsewhere = new Map(); // By the address of a conversation that was left.
  #reading = Promise.resolve();
  #closed = false;

  /** `options` has `translate`, `language`, `maxBytes`, `address`, its `draft`, `send`, `report` and `dismiss`. */
  constructor(form, options) {
    this.#options = options;
    this.input = form.querySelector(".ac-input");
    this.#send = form.querySelector(".ac-send");
    this.#list = form.querySelector(".ac-attachments");

    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    this.input.addEventListener("input", () => this.#changed());
    this.input.addEventListener("keydown", (event) => {
      if (!sends(event)) return;
      event.preventDefault();
      this.#submit();
    });
    const picker = form.querySelector(".ac-picker");
    if (picker) this.#takeFiles(form, picker);
    this.input.value ||= options.draft.read() ?? "";
    this.#changed();
  }

  /** Puts a message that was not sent back, ahead of anything written since. */
  restore({ parts }) {
    const texts = parts.filter(({ type }) => type === "text").map(({ text }) => text);
    this.input.value = [...texts, this.input.value].filter(Boolean).join("\n\n");
    this.#setFiles([...parts.filter(({ type }) => type === "file"), ...this.#files]);
  }

  /** The box stays, so that what is in it can be copied. */
  close() {
    this.#closed = true;
    this.#changed();
  }

  /** Each conversation has its own draft and attachments. */
  switchTo(address, draft) {
    this.#filesElsewhere.set(this.#options.address, this.#files);
    Object.assign(this.#options, { address, draft });
    this.#closed = false;
    this.input.value = draft.read() ?? "";
    this.#setFiles(this.#filesElsewhere.get(address) ?? []);
  }

  #takeFiles(form, picker) {
    const take = (files) => {
      this.#options.dismiss();
      for (const file of files) this.#reading = this.#reading.then(() => this.#attach(file));
    };
    const takeFrom = (event, { files }) => {
      if (!files.length) return;
      event.preventDefault();
      take(files);
    };
    picker.accept = ACCEPTED;
    picker.addEventListener("change", () => {
      take(picker.files);
      picker.value = "";
    });
    form.querySelector(".ac-attach").addEventListener("click", () => picker.click());
    form.addEventListener("paste", (event) => {
      // Office programs put a picture of the copied text beside it.
      if (!event.clipboardData.types.includes("text/rtf")) takeFrom(event, event.clipboardData);
    });
    const zone = form.closest("agent-chat");
    zone.addEventListener("drop", (event) => takeFrom(event, event.dataTransfer));
    zone.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
  }

  async #attach(file) {
    const { maxBytes, language, report } = this.#options;
    const values = { name: file.name, size: formatSize(maxBytes / BASE64_GROWTH, language) };
    const mediaType = mediaTypeOf(file);
    if (!mediaType) return report({ name: "file-unsupported", values });
    if (bytesOf(this.#files) + file.size * BASE64_GROWTH > maxBytes) {
      return report({ name: "file-too-large", values });
    }
    try {
      const part = await filePart(file, mediaType);
      this.#setFiles([...this.#files, part]);
    } catch {
      report({ name: "file-unreadable", values });
    }
  }

  async #submit() {
    await this.#reading;
    if (this.#send.disabled) return;
    const text = this.input.value.trim();
    const message = userMessage([...this.#files, ...(text ? [{ type: "text", text }] : [])]);
    if (bytesOf(message) > this.#options.maxBytes) return this.#options.report({ name: "too-large" });
    this.#options.send(message);
    this.input.value = "";
    this.input.focus();
    this.#setFiles([]);
  }

  #setFiles(files) {
    this.#files = files;
    this.#list.replaceChildren(...files.map((file) => this.#chip(file)));
    this.#list.hidden = !files.length;
    this.#changed();
  }

  #chip(file) {
    const onclick = () => {
      this.input.focus();
      this.#setFiles(this.#files.filter((other) => other !== file));
    };
    const ariaLabel = this.#options.translate("remove", { name: file.filename });
    const remove = element("button", { type: "button", ariaLabel, onclick }, "×");
    return element("li", {}, element("bdi", {}, file.filename), remove);
  }

  #changed() {
    const { input } = this;
    this.#options.draft.write(input.value);
    this.#send.disabled = this.#closed || !(input.value.trim() || this.#files.length);
    if (input.value) input.dir = "auto";
    else input.removeAttribute("dir"); // The placeholder runs the way that the page does.
    if (CSS.supports("field-sizing", "content")) return;
    input.style.height = "";
    if (input.value && input.scrollHeight) input.style.height = `${input.scrollHeight}px`;
  }
}

function sends(event) {
  // Safari ends a composition before the Enter that confirms it, and only the key code tells.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === IME_KEY) return false;
  // A touch keyboard has no Shift+Enter, so there Enter makes a new line.
  return event.ctrlKey || event.metaKey || !matchMedia("(pointer: coarse)").matches;
}
