// Thumbs and a comment under each reply.

import { element, iconButton, setHidden, setText, smallForm } from "./dom.js";
import { request } from "./requests.js";

const MAX_COMMENT_LENGTH = 2000;
const THUMB = "M7 11v9H4v-9zm0 0 4-7a2 2 0 0 1 2 2v4h5a2 2 0 0 1 2 2.4l-1.2 6a2 2 0 0 1-2 1.6H7";

/** What the viewer has said of one conversation's replies. Requests go one at a time, so the last one wins. */
export class Feedback {
  canGive = false;
  #url;
  #csrf;
  #listener;
  #given = new Map();
  #queue = Promise.resolve();

  /** `listener` has `changed()` and `report(problem)`. */
  constructor(url, csrf, listener) {
    [this.#url, this.#csrf, this.#listener] = [url, csrf, listener];
  }

  of(messageId) {
    return this.#given.get(messageId) ?? { rating: null, comment: "" };
  }

  /** If this fails there are no thumbs, until the next connection. */
  load() {
    this.#inTurn(async () => {
      const { feedback, can_give } = await request("GET", this.#url, this.#csrf);
      this.#given = new Map(feedback.map((said) => [said.message_id, said]));
      this.canGive = can_give;
    });
  }

  /** `change` has a `rating` or a `comment`. Resolves to whether it was stored. */
  give(message_id, change) {
    this.#listener.report(null);
    const store = async () => {
      const said = { ...this.of(message_id), ...change, message_id };
      this.#given.set(message_id, await request("POST", this.#url, this.#csrf, said));
    };
    return this.#inTurn(store, (error) => this.#listener.report({ name: "feedback-failed", detail: error.reason }));
  }

  #inTurn(action, failed) {
    this.#queue = this.#queue.then(action).then(
      () => (this.#listener.changed(), true),
      (error) => (failed?.(error), false),
    );
    return this.#queue;
  }
}

export class FeedbackView {
  node = element("div", { className: "ac-feedback" });
  #thumbs = new Map();
  #comment = element("bdi", { className: "ac-comment" });
  #edit = element("button", { type: "button", className: "ac-comment-edit" });
  #box = element("textarea", { className: "ac-field", rows: 2, dir: "auto", maxLength: MAX_COMMENT_LENGTH });
  #form;
  #translate;
  #said;

  constructor({ translate, feedback }, messageId) {
    this.#translate = translate;
    for (const rating of ["up", "down"]) {
      const thumb = iconButton(`ac-thumb ac-thumb-${rating}`, THUMB, () =>
        feedback.give(messageId, { rating: this.#said.rating === rating ? null : rating }),
      );
      thumb.ariaLabel = thumb.title = translate(`thumb-${rating}`);
      this.#thumbs.set(rating, thumb);
    }
    this.#box.ariaLabel = translate("comment");
    this.#form = smallForm(this.#box, {
      labels: [translate("save"), translate("cancel")],
      submit: async () => (await feedback.give(messageId, { comment: this.#box.value })) && this.#setEditing(false),
      cancel: () => this.#setEditing(false),
    });
    this.#form.hidden = true;
    this.#edit.onclick = () => this.#setEditing(true);
    this.node.append(...this.#thumbs.values(), this.#edit, this.#comment, this.#form);
  }

  update(said) {
    this.#said = said;
    for (const [rating, thumb] of this.#thumbs) thumb.ariaPressed = String(rating === said.rating);
    if (!said.rating) setHidden(this.#form, true, this.#thumbs.get("up"));
    setText(this.#edit, this.#translate(said.comment ? "edit-comment" : "add-comment"));
    setText(this.#comment, said.comment);
    this.#edit.hidden = !said.rating || !this.#form.hidden;
    this.#comment.hidden = !said.comment || !this.#form.hidden;
  }

  #setEditing(editing) {
    this.#edit.hidden = false; // So that it can take the focus.
    setHidden(this.#form, !editing, this.#edit);
    if (editing) {
      this.#box.value = this.#said.comment;
      this.#box.focus();
    }
    this.update(this.#said);
  }
}
