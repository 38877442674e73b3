// <agent-chat>, which joins a conversation to the markup of agents_app/chat.html.

import { ClientTools } from "./client-tools.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { readStrings, setHidden, setText } from "./dom.js";
import { Feedback } from "./feedback.js";
import { Outbox } from "./outbox.js";
import { Stored } from "./storage.js";
import { Transcript } from "./transcript.js";

const TICK_MS = 1000;

class AgentChat extends HTMLElement {
  #conversation;
  #transcript;
  #composer;
  #translate;
  #context;
  #tools = new ClientTools();
  #frame = null;
  #tick;

  /** `implementation(input, {toolCallId})` gives the result of each call to this client tool. */
  registerTool(name, implementation) {
    this.#tools.register(name, implementation);
    if (!this.#conversation) return;
    this.#transcript.invalidate();
    this.#changed();
  }

  /** Whether it is known that nothing has been said in the conversation. */
  get isEmpty() {
    return this.#conversation.loaded && !this.#conversation.messages.length;
  }

  /** Shows the conversation at another address. The draft and unsent messages of this one wait for its return. */
  open(address) {
    if (address === this.dataset.address) return;
    this.dataset.address = address;
    if (!this.#conversation) return;
    this.#conversation.socket.stop();
    this.#join();
    this.#transcript.reset();
    this.#composer.switchTo(address, this.#stored("draft"));
    if (this.isConnected) this.connectedCallback();
    this.dispatchEvent(new CustomEvent("agent-chat:open", { bubbles: true, detail: { address } }));
  }

  connectedCallback() {
    if (!this.#conversation) this.#build();
    this.#conversation.socket.start();
    this.#changed();
  }

  disconnectedCallback() {
    this.#conversation.socket.stop();
  }

  #find(name) {
    return this.querySelector(`.ac-${name}`);
  }

  #stored(name) {
    const { address, viewer } = this.dataset;
    const sameAddress = [...document.querySelectorAll("agent-chat")].filter((chat) => chat.dataset.address === address);
    return new Stored(address, viewer, sameAddress.indexOf(this), name);
  }

  /** Makes all that belongs to the conversation at the current address. */
  #join() {
    const { address, language, feedback: list, csrf } = this.dataset;
    const conversation = (this.#conversation = new Conversation({ address, language }, new Outbox(this.#stored("outbox")), {
      changed: () => this.#changed(),
      connected: () => feedback?.load(),
      returned: (message) => this.#composer.restore(message),
      ended: (outcome) => {
        this.dispatchEvent(new CustomEvent("agent-chat:turn-end", { bubbles: true, detail: { outcome } }));
      },
    }));
    const listener = { changed: () => this.#changed(), report: (problem) => conversation.report(problem) };
    const feedback = list ? new Feedback(`${list}/${address.split("/").at(-1)}/feedback`, csrf, listener) : null;
    this.#context.feedback = feedback;
  }

  #build() {
    const { address, maxBytes, staffTools } = this.dataset;
    const translate = readStrings(document.querySelector(".ac-default-strings"), this.#find("strings"));
    this.#translate = translate;

    this.#context = {
      translate,
      staffTools: new Set(staffTools.split(" ")),
      render: (text) => this.#conversation.socket.render(text),
      answer: (callId, approved) => this.#conversation.answer(callId, approved),
      giveResult: (callId, result) => this.#conversation.giveResult(callId, result),
      canRun: (tool) => this.#tools.has(tool),
      retry: (messageId) => {
        this.#conversation.retry(messageId);
        this.#transcript.follow();
      },
      input: this.#find("input"),
      loadOlder: () => this.#conversation.loadOlder(),
    };
    this.#join();
    this.#transcript = new Transcript(this, this.#context);
    this.#composer = new Composer(this.#find("composer"), {
      translate,
      language: this.lang || undefined,
      maxBytes: Number(maxBytes),
      address,
      draft: this.#stored("draft"),
      report: (problem) => this.#conversation.report(problem),
      dismiss: () => this.#conversation.dismiss(),
      send: (message) => {
        this.#conversation.send(message);
        this.#transcript.follow();
      },
    });
    this.#find("stop").addEventListener("click", () => this.#conversation.stop());
  }

  /** However fast frames come, the page is redrawn at most once per animation frame. */
  #changed() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      this.#draw();
    });
  }

  #draw() {
    const { status, problem, isBusy, canStop } = this.#conversation;
    this.#transcript.show(this.#conversation);
    this.dataset.status = status.name;
    const time = status.time && new Date(status.time).toLocaleTimeString(this.lang || undefined, { timeStyle: "short" });
    setText(this.#find("status"), this.#translate(status.name, { time }) ?? "");
    const notice = problem ? [this.#translate(problem.name, problem.values), problem.detail] : [];
    setText(this.#find("notice-text"), notice.filter(Boolean).join(" "));
    setHidden(this.#find("stop"), !isBusy, this.#composer.input);
    this.#find("stop").ariaDisabled = canStop ? null : "true";
    if (status.name === "closed") this.#composer.close();
    // Hidden tabs are not drawn, so it is the tab in view that runs a tool.
    this.#tools.serve(this.#conversation, Number(this.dataset.maxBytes));
    // The status of a turn changes with time alone.
    clearTimeout(this.#tick);
    if (isBusy) this.#tick = setTimeout(() => this.#changed(), TICK_MS);
  }
}

if (!customElements.get("agent-chat")) customElements.define("agent-chat", AgentChat);
