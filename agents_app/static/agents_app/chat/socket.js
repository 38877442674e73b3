// A WebSocket that reconnects by itself.

const FINAL = { 4400: "unavailable", 4403: "forbidden" };
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 10_000;
const SILENCE_MS = 20_000;

export class Socket {
  #url;
  #listener;
  #socket = null;
  #failures = 0;
  #timer;
  #renders = new Map();
  #lastRender = 0;
  #stopped = new AbortController();

  /** `listener` has `received(frame)` and `closed(code, final)`, where `final` is why it will not retry. */
  constructor(address, language, listener) {
    this.#url = new URL(`${address}?widget=1`, location.href);
    if (language) this.#url.searchParams.set("language", language);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#listener = listener;
  }

  start() {
    this.#stopped = new AbortController();
    const { signal } = this.#stopped;
    const wake = () => {
      if (!this.#socket) return this.#connect();
      this.send({ type: "widget_check" }); // The user may have signed out in another tab.
      this.check();
    };
    addEventListener("online", wake, { signal });
    addEventListener("focus", wake, { signal });
    document.addEventListener("visibilitychange", () => document.hidden || wake(), { signal });
    this.#connect();
  }

  stop() {
    this.#stopped.abort();
    this.#lost(1000);
  }

  /** Returns whether there was a connection to send it on. */
  send(frame) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return false;
    this.#socket.send(JSON.stringify(frame));
    return true;
  }

  /** The HTML for some Markdown, or null if that is refused or there is no connection. */
  render(text) {
    const id = String(++this.#lastRender);
    if (!this.send({ type: "widget_render", id, text })) return Promise.resolve(null);
    return new Promise((resolve) => this.#renders.set(id, resolve));
  }

  /** A socket can die without closing, as when a phone sleeps. Ask for any answer, to find out. */
  check() {
    this.render("");
    if (this.#socket) this.#awaitAnswer();
  }

  #awaitAnswer() {
    const unsent = this.#socket.bufferedAmount;
    this.#after(SILENCE_MS, () => {
      const uploading = this.#socket.bufferedAmount < unsent;
      if (uploading) this.#awaitAnswer();
      else this.#lost(1006);
    });
  }

  #connect() {
    this.#socket = new WebSocket(this.#url);
    this.#socket.onmessage = (event) => this.#received(event.data);
    this.#socket.onclose = (event) => this.#lost(event.code);
    this.#awaitAnswer();
  }

  #received(data) {
    clearTimeout(this.#timer);
    const frame = parse(data);
    if (frame?.type === "widget_render") {
      this.#renders.get(frame.id)?.(frame.html);
      this.#renders.delete(frame.id);
    } else if (frame) {
      if (frame.connect) this.#failures = 0;
      this.#listener.received(frame);
    }
  }

  #lost(code) {
    clearTimeout(this.#timer);
    if (this.#socket) {
      this.#socket.onmessage = this.#socket.onclose = null;
      this.#socket.close();
      this.#socket = null;
    }
    for (const resolve of this.#renders.values()) resolve(null);
    this.#renders.clear();
    if (FINAL[code]) this.#stopped.abort();
    if (!this.#stopped.signal.aborted) {
      // With jitter, so that a server that restarts is not met by every tab at once.
      const delay = Math.min(FIRST_RETRY_MS * 1.5 ** this.#failures++, LAST_RETRY_MS);
      this.#after(delay * (0.5 + Math.random() / 2), () => this.#connect());
    }
    this.#listener.closed(code, FINAL[code]);
  }

  #after(milliseconds, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, milliseconds);
  }
}

/** An agent can broadcast any text, and what is not JSON is not meant for the widget. */
function parse(data) {
  try {
    return JSON.parse(data);
  } catch {
    return null;
  }
}
