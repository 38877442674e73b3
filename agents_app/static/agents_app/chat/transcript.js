// The list of messages: it follows new ones, holds still for a reader, and asks for earlier ones.

import { element, setChildren, setHidden } from "./dom.js";
import { MessageView } from "./message.js";

const NEAR_END = 32;
const NEAR_START = 200;
const ANNOUNCEMENT_MS = 30_000;

export class Transcript {
  #log;
  #list;
  #older;
  #latest;
  #empty;
  #announcer;
  #context;
  #views = new Map();
  #loaded = false;
  #following = true;
  #lastTop = 0;
  #loading = false;

  constructor(root, context) {
    const find = (name) => root.querySelector(`.ac-${name}`);
    this.#log = find("log");
    this.#list = find("messages");
    this.#older = find("older");
    this.#latest = find("latest");
    this.#empty = find("empty");
    this.#announcer = find("announcer");
    this.#context = context;

    this.#older.addEventListener("click", () => this.#loadOlder());
    this.#latest.addEventListener("click", () => this.follow());
    this.#log.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    // Opening a call to read it must not scroll it away.
    this.#list.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false;
    });
    const observer = new ResizeObserver(() => (this.#following ? this.follow() : this.#noteIfAtEnd()));
    observer.observe(this.#list);
    observer.observe(this.#log);
  }

  follow() {
    this.#log.scrollTop = this.#log.scrollHeight;
    this.#lastTop = this.#log.scrollTop;
    this.#setFollowing(true);
  }

  /** For another conversation, whose messages may have the same ids. */
  reset() {
    this.#views.clear();
    this.#list.replaceChildren();
    this.#loaded = false;
    this.follow();
  }

  invalidate() {
    for (const view of this.#views.values()) view.invalidate();
  }

  show({ messages, streamingMessage, history, loaded }) {
    const anchor = this.#list.querySelector(":scope > :not([hidden])");
    const anchorTop = anchor?.getBoundingClientRect().top;
    const shown = messages.filter(({ role, outcome }) => role !== "system" || outcome);
    // What comes before the first message that was already here is older history, and is not announced.
    const firstKnown = shown.findIndex(({ id }) => this.#views.has(id));

    this.#views = new Map(shown.map(({ id }) => [id, this.#views.get(id) ?? new MessageView(this.#context)]));
    shown.forEach((message, index) => {
      const view = this.#views.get(message.id);
      const fresh = view.update(message, message === streamingMessage) && view.takeAnnouncement();
      view.updateFeedback();
      if (fresh && this.#loaded && index >= firstKnown) this.#announce(fresh);
    });
    const nodes = [...this.#views.values()].flatMap((view) => view.nodes);
    setChildren(this.#list, nodes);
    setHidden(this.#older, !history.older, this.#log);
    this.#empty.hidden = !loaded || shown.length > 0;
    if (!shown.length) this.#announcer.replaceChildren();
    this.#loaded = loaded;

    if (!this.#following && anchor?.isConnected && anchor !== nodes[0]) {
      this.#log.scrollTop += anchor.getBoundingClientRect().top - anchorTop;
    }
  }

  #announce(words) {
    const node = this.#announcer.appendChild(element("p", {}, words));
    setTimeout(() => node.remove(), ANNOUNCEMENT_MS);
  }

  #scrolled() {
    const top = this.#log.scrollTop;
    const wentUp = top < this.#lastTop;
    this.#lastTop = top;
    // Growth also leaves the end out of sight, so only a move upwards stops the following.
    if (wentUp || !this.#following) this.#noteIfAtEnd();
    // With the focus on the button, it is for the user to press it.
    if (wentUp && top < NEAR_START && document.activeElement !== this.#older) this.#loadOlder();
  }

  #noteIfAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#log;
    this.#setFollowing(scrollHeight - scrollTop - clientHeight < NEAR_END);
  }

  #setFollowing(following) {
    this.#following = following;
    setHidden(this.#latest, following, this.#log);
  }

  async #loadOlder() {
    if (this.#loading || this.#older.hidden) return;
    this.#loading = true;
    this.#older.ariaDisabled = "true";
    await this.#context.loadOlder();
    this.#loading = false;
    this.#older.ariaDisabled = null;
  }
}
