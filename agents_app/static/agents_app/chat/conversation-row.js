// One conversation in the list: its buttons, or the form that renames or deletes it.

import { element, iconButton, setText, smallForm } from "./dom.js";

const MAX_TITLE_LENGTH = 200;
const PENCIL = "m5 19 1-4L16 5l3 3L9 18zm9-12 3 3";
const BIN = "M5 7h14m-9 0V4h4v3M7 7l1 13h8l1-13";

export class ConversationRow {
  #title = element("bdi", { className: "ac-chat-title" });
  #time = element("time", { className: "ac-chat-time" });
  #open = element("button", { type: "button", className: "ac-chat-open" }, this.#title, this.#time);
  #rename = iconButton("ac-rename", PENCIL, () => this.#askTitle());
  #delete = iconButton("ac-delete", BIN, () => this.#askToDelete());
  node = element("li", { className: "ac-chat" }, this.#open, this.#rename, this.#delete);
  #context;
  #entry;

  /** `context` has `translate`, `language`, `open(entry)`, `rename(entry, title)` and `remove(entry)`. */
  constructor(context) {
    this.#context = context;
    this.#open.onclick = () => context.open(this.#entry);
  }

  update(entry, isCurrent) {
    const { translate, language } = this.#context;
    const title = entry.title || translate("untitled");
    this.#entry = entry;
    setText(this.#title, title);
    this.#title.title = entry.title;
    this.#time.dateTime = entry.updated_at;
    setText(this.#time, shortTime(new Date(entry.updated_at), language));
    this.#open.ariaCurrent = isCurrent ? "true" : null;
    this.#rename.ariaLabel = this.#rename.title = translate("rename", { title });
    this.#delete.ariaLabel = this.#delete.title = translate("delete", { title });
    this.#rename.hidden = !entry.can_rename;
    this.#delete.hidden = !entry.can_delete;
  }

  focus() {
    this.#open.focus();
  }

  #askTitle() {
    const { translate, rename } = this.#context;
    const field = element("input", { className: "ac-field", dir: "auto", maxLength: MAX_TITLE_LENGTH });
    Object.assign(field, { ariaLabel: translate("title"), value: this.#entry.title });
    this.#ask(this.#rename, field, "save", () => field.value === this.#entry.title || rename(this.#entry, field.value));
    field.focus();
    field.select();
  }

  #askToDelete() {
    const { translate, remove } = this.#context;
    const words = translate("really-delete", { title: this.#title.textContent });
    const question = element("div", { className: "ac-question" }, words);
    const form = this.#ask(this.#delete, question, "confirm-delete", () => remove(this.#entry));
    form.ariaLabel = words;
    form.querySelector(".ac-cancel").focus(); // A second Enter must not delete it.
  }

  /** Shows a form in place of the buttons, until it is cancelled or `act` resolves to true. */
  #ask(opener, content, label, act) {
    const { translate } = this.#context;
    const cancel = () => {
      const hadFocus = form.contains(document.activeElement);
      this.node.replaceChildren(this.#open, this.#rename, this.#delete);
      if (hadFocus) opener.focus();
    };
    const submit = async () => (await act()) && cancel();
    const form = smallForm(content, { labels: [translate(label), translate("cancel")], submit, cancel });
    this.node.replaceChildren(form);
    return form;
  }
}

function shortTime(date, language) {
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(language, isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}
