// <agent-conversations>, which lists the viewer's conversations and opens them in the nearest <agent-chat>.

import { ConversationRow } from "./conversation-row.js";
import { readStrings, setChildren, setHidden, setText } from "./dom.js";
import { request } from "./requests.js";

class AgentConversations extends HTMLElement {
  #entries = [];
  #rows = new Map();
  #next = null;
  #canCreate = false;
  #made = null; // The address of the last chat that the button made.
  #queue = Promise.resolve();
  #waiting = new Set();
  #context;
  #removed;

  async connectedCallback() {
    const { signal } = (this.#removed = new AbortController());
    if (!this.#context) this.#build();
    await customElements.whenDefined("agent-chat");
    const refresh = () => this.#refresh();
    document.addEventListener("agent-chat:turn-end", refresh, { signal });
    document.addEventListener("agent-chat:open", (event) => this.#opened(event), { signal });
    document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
    const remembered = history.state?.[this.#stateKey];
    if (remembered) this.#chat?.open(remembered);
    refresh();
  }

  disconnectedCallback() {
    this.#removed.abort();
  }

  #find(name) {
    return this.querySelector(`.ac-${name}`);
  }

  #build() {
    this.#context = {
      translate: readStrings(this.#find("strings")),
      language: this.lang || undefined,
      open: ({ url }) => this.#chat?.open(url),
      rename: (entry, title) => this.#inTurn(entry, () => this.#rename(entry, title)),
      remove: (entry) => this.#inTurn(entry, () => this.#remove(entry)),
    };
    this.#find("new").addEventListener("click", () => this.#inTurn("new", () => this.#create()));
    this.#find("more").addEventListener("click", () => this.#inTurn("more", () => this.#loadMore()));
  }

  get #chat() {
    const isOurs = (chat) => chat.dataset.address.split("/").at(-2) === this.dataset.agent;
    for (let around = this.parentElement; around; around = around.parentElement) {
      const chat = [...around.querySelectorAll("agent-chat")].find(isOurs);
      if (chat) return chat;
    }
    return null;
  }

  get #stateKey() {
    return `agent-chat ${this.dataset.url} ${this.#chat?.dataset.viewer}`;
  }

  /** The history's entry keeps the choice through a reload, while a link to the page opens what the page says. */
  #remember(address) {
    history.replaceState({ ...history.state, [this.#stateKey]: address }, "");
  }

  #opened({ target, detail }) {
    if (target !== this.#chat) return;
    this.#remember(detail.address);
    if (this.#entries.length) this.#draw();
  }

  /** One request at a time, so that no answer undoes a later one. A second click on `what` does nothing. */
  #inTurn(what, action) {
    if (this.#waiting.has(what)) return false;
    this.#waiting.add(what);
    const notice = (text) => setText(this.#find("notice-text"), text);
    this.#queue = this.#queue.then(async () => {
      try {
        notice("");
        await action();
        return true;
      } catch (error) {
        notice(error.reason ?? this.#context.translate("failed"));
        return false;
      } finally {
        this.#waiting.delete(what);
        this.#draw();
      }
    });
    return this.#queue;
  }

  #request(method, path = "", body = undefined) {
    return request(method, this.dataset.url + path, this.dataset.csrf, body);
  }

  /** Reads as many pages as it takes to show as much as before. */
  #refresh() {
    this.#inTurn("refresh", async () => {
      this.#waiting.delete("refresh"); // What happens from now on may be missing from the answer.
      try {
        await this.#load([], "", this.#entries.length);
      } catch (error) {
        if (error.status === 403) [this.#entries, this.#next, this.#canCreate] = [[], null, false];
        throw error;
      }
    });
  }

  async #loadMore() {
    const count = this.#entries.length;
    if (this.#next) await this.#load(this.#entries, this.#next, count + 1);
    this.#draw();
    this.#rows.get(this.#entries[count]?.name)?.focus();
  }

  async #load(entries, before, least) {
    let page;
    do {
      page = await this.#request("GET", `?${new URLSearchParams({ before })}`);
      [entries, before] = [[...entries, ...page.conversations], page.next];
    } while (before && entries.length < Math.max(least, 1));
    [this.#entries, this.#next, this.#canCreate] = [entries, before, page.can_create];
  }

  async #create() {
    const chat = this.#chat;
    if (!(chat?.dataset.address === this.#made && chat.isEmpty)) {
      const entry = await this.#request("POST");
      this.#entries.unshift(entry);
      this.#made = entry.url;
      chat?.open(entry.url);
    }
    chat?.querySelector(".ac-input").focus();
  }

  async #rename({ name }, title) {
    const renamed = await this.#request("PATCH", `/${encodeURIComponent(name)}`, { title });
    this.#entries = this.#entries.map((entry) => (entry.name === name ? renamed : entry));
  }

  async #remove({ name, url }) {
    await this.#request("DELETE", `/${encodeURIComponent(name)}`).catch((error) => {
      if (error.status !== 404) throw error;
    });
    const index = this.#entries.findIndex((entry) => entry.name === name);
    this.#entries = this.#entries.filter((entry) => entry.name !== name);
    if (url === this.#made) this.#made = null;
    if (!this.#entries.length && this.#next) await this.#load([], this.#next, 1);
    const neighbour = this.#entries[index] ?? this.#entries.at(-1);
    this.#draw();
    (this.#rows.get(neighbour?.name) ?? this.#find("list-body")).focus();
    this.#find("announcer").textContent = this.#context.translate("deleted");
    if (url !== this.#chat?.dataset.address) return;
    this.#remember(null);
    if (neighbour) this.#chat.open(neighbour.url);
    else if (this.#canCreate) await this.#create();
  }

  #draw() {
    const [current, focused] = [this.#chat?.dataset.address, document.activeElement];
    const rowFor = (name) => this.#rows.get(name) ?? new ConversationRow(this.#context);
    this.#rows = new Map(this.#entries.map(({ name }) => [name, rowFor(name)]));
    for (const entry of this.#entries) this.#rows.get(entry.name).update(entry, entry.url === current);
    setChildren(this.#find("chats"), [...this.#rows.values()].map((row) => row.node));
    if (this.contains(focused)) focused.focus({ preventScroll: true }); // A row that is moved loses it.
    this.#find("empty").hidden = this.#entries.length > 0;
    setHidden(this.#find("new"), !this.#canCreate, this.#find("list-body"));
    setHidden(this.#find("more"), !this.#next, this.#find("list-body"));
  }
}

if (!customElements.get("agent-conversations")) customElements.define("agent-conversations", AgentConversations);
