// One message on the page.

import { element, setChildren } from "./dom.js";
import { FeedbackView } from "./feedback.js";
import { OutcomeView } from "./outcome.js";
import { viewFor } from "./parts.js";

function senderOf({ role, typed, metadata }) {
  if (metadata?.staffMember) return "staff";
  return role === "assistant" ? "assistant" : typed ? "you" : "automatic";
}

export class MessageView {
  #article = element("article", { className: "ac-message" });
  #author = element("div", { className: "ac-author" });
  #unsent = element("div", { className: "ac-unsent" });
  #outcome = null;
  #feedback = null;
  #context;
  #message;
  #live = false;
  #parts = [];
  #announced = new Set();

  constructor(context) {
    this.#context = context;
    this.#unsent.textContent = context.translate("unsent");
  }

  get nodes() {
    return [this.#article, this.#outcome?.node, this.#feedback?.node].filter(Boolean);
  }

  /** The next update will draw it again, even if the message is the same. */
  invalidate() {
    this.#message = undefined;
  }

  /** A `live` message changes in place. Any other is a new object when it changes. Returns whether it did. */
  update(message, live) {
    if (message === this.#message && !live && !this.#live) return false;
    [this.#message, this.#live] = [message, live];

    const from = senderOf(message);
    if (from !== this.#article.dataset.from) {
      this.#article.dataset.from = from;
      this.#author.textContent = message.metadata?.staffMember?.name || this.#context.translate(from);
      this.#author.classList.toggle("ac-unseen", from === "you" || from === "assistant");
    }
    this.#parts = message.parts
      .filter((part) => viewFor(part, message.role))
      .map((part, index) => {
        const View = viewFor(part, message.role);
        const view = this.#parts[index] instanceof View ? this.#parts[index] : new View(this.#context);
        view.update(part, message);
        return view;
      });
    const nodes = this.#parts.map((view) => view.node);
    setChildren(this.#article, [this.#author, ...nodes, ...(message.unsent ? [this.#unsent] : [])]);
    this.#article.hidden = !nodes.length;
    this.#article.ariaBusy = String(live);

    if (this.#outcome && !message.outcome) this.#announced.delete(this.#outcome.spoken); // It may fail again.
    this.#outcome = message.outcome && !live ? (this.#outcome ?? new OutcomeView(this.#context)) : null;
    this.#outcome?.update(message);
    return true;
  }

  /** Only the agent's finished replies have thumbs. */
  updateFeedback() {
    const { feedback } = this.#context;
    const hasThumbs = feedback?.canGive && this.#article.dataset.from === "assistant" && !this.#article.hidden && !this.#live;
    this.#feedback = hasThumbs ? (this.#feedback ?? new FeedbackView(this.#context, this.#message.id)) : null;
    this.#feedback?.update(feedback.of(this.#message.id));
  }

  /** What has not been announced to screen readers yet of a finished reply, and of how it ended. */
  takeAnnouncement() {
    if (this.#live) return "";
    const views = [...(this.#message.role === "assistant" ? this.#parts : []), this.#outcome];
    const fresh = views.map((view) => view?.spoken).filter((text) => text && !this.#announced.has(text));
    for (const words of fresh) this.#announced.add(words);
    const speaker = this.#message.role === "assistant" ? this.#author.textContent : this.#context.translate("assistant");
    return fresh.length ? `${speaker}: ${fresh.join(" ")}` : "";
  }
}
