// What this tab knows of a conversation, and what it can ask of it. It does not touch the page.

import { History } from "./history.js";
import { MissedTurns } from "./missed-turns.js";
import { Reply } from "./reply.js";
import { Socket } from "./socket.js";
import { Turns } from "./turns.js";

const PREFIX = "cf_agent_";
const MESSAGE_TOO_BIG = 1009;
// A proxy may drop the socket each time a message is sent, and never say why.
const MAX_ATTEMPTS = 3;

// Not crypto.randomUUID, which pages on plain HTTP lack.
const newId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");

export const userMessage = (parts) => ({ id: newId(), role: "user", parts });

export class Conversation {
  /** "connecting", "open", "reconnecting", or "closed" for good. */
  connection = "connecting";
  /** What last went wrong: `{name, detail?}`, where `name` is a string's. */
  problem = null;
  loaded = false;

  #outbox;
  #listener;
  #turns = new Turns();
  #missed = new MissedTurns();
  #asked = new Map(); // The message that each of this tab's open requests brought. The two have one id.
  #stream = null;
  #handedOver = false;

  /** `listener` has `changed()`, `connected()`, `returned(message)` for one that was not sent, and `ended(outcome)`. */
  constructor({ address, language }, outbox, listener) {
    this.history = new History(address);
    this.socket = new Socket(address, language, {
      received: (frame) => this.#received(frame),
      closed: (code, final) => this.#closed(code, final),
    });
    this.#outbox = outbox;
    this.#listener = listener;
  }

  /** All there is to show: the history, the streaming reply, and what is still to be sent. */
  get messages() {
    const unsent = this.#outbox.entries.map(({ message }) => ({ ...message, typed: true, unsent: true }));
    return this.#withReply([...this.history.messages, ...unsent]);
  }

  get streamingMessage() {
    return this.#stream?.reply.message;
  }

  get isBusy() {
    if (this.#handedOver && !this.#turns.isRunning) return false; // No other turn will start.
    return this.connection === "open" && this.#turns.current !== undefined;
  }

  get canStop() {
    return this.isBusy && this.#turns.canStop;
  }

  /** What is going on: `{name, time?}`, where `name` is a string's, or "idle". */
  get status() {
    if (this.connection !== "open") return { name: this.connection };
    if (this.#handedOver && !this.isBusy) return { name: "handed-over" };
    return this.#turns.status({ runsTool: this.#stream?.reply.runsTool });
  }

  send(message) {
    const entry = this.#outbox.add(message);
    if (this.connection === "open") this.#post(entry);
    this.report(null);
  }

  /** Runs the turn again whose failure is marked on this message. */
  retry(messageId) {
    this.#act({ type: "widget_retry", id: messageId });
  }

  stop() {
    if (this.canStop && this.#act(frameOf("chat_request_cancel", { id: this.#turns.current }))) this.#turns.stopping();
  }

  answer(toolCallId, approved) {
    this.#act(frameOf("tool_approval", { toolCallId, approved, autoContinue: true }));
  }

  /** Returns whether there was a connection to send it on. */
  giveResult(toolCallId, result) {
    return this.#act(frameOf("tool_result", { toolCallId, ...result, autoContinue: true }));
  }

  async loadOlder() {
    try {
      await this.history.fetchOlder();
      this.dismiss();
    } catch {
      this.report({ name: "older-failed" });
    }
  }

  report(problem) {
    if (this.connection !== "closed") this.problem = problem;
    this.#listener.changed();
  }

  dismiss() {
    this.report(null);
  }

  /** For what the user does that cannot wait for a connection. */
  #act(frame) {
    const sent = this.socket.send(frame);
    this.report(sent ? null : { name: "offline" });
    this.socket.check();
    return sent;
  }

  /** The server takes a request's id once, so it is safe to post a message again. */
  #post(entry) {
    const { message } = entry;
    entry.attempts++;
    this.#asked.set(message.id, message);
    this.#turns.note(message.id, { typed: true });
    const body = JSON.stringify({ messages: [message], trigger: "submit-message" });
    this.socket.send(frameOf("use_chat_request", { id: message.id, init: { method: "POST", body } }));
    this.socket.check();
  }

  #returnToComposer(message, problem) {
    this.#outbox.take(message.id);
    this.#listener.returned(message);
    this.problem = problem;
  }

  #received(frame) {
    switch (frame.type) {
      case `${PREFIX}chat_messages`:
        this.#snapshot(frame);
        break;
      case `${PREFIX}message_updated`:
        this.history.replace(frame.message);
        break;
      case `${PREFIX}chat_clear`:
        this.#forget();
        this.problem = null;
        break;
      case "widget_turn":
        this.#turns.note(frame.id, { typed: frame.typed, begun: frame.begun });
        this.#turns.waitForModel(frame.retryIn);
        break;
      case "handover":
        this.#handedOver = frame.handedOver;
        break;
      case "widget_catch_up":
        this.#missed.answered();
        for (const [, outcome] of frame.turns) this.#listener.ended(outcome);
        break;
      case `${PREFIX}stream_pending`:
        if (frame.probeId) this.#stream = null;
        break;
      case `${PREFIX}stream_resume_none`:
        if (frame.reason === "idle") this.#stream = null;
        break;
      case `${PREFIX}stream_resuming`:
        if (frame.id !== this.#stream?.id) this.#stream = null;
        this.socket.send(frameOf("stream_resume_ack", { id: frame.id }));
        break;
      case `${PREFIX}chat_recovering`:
        this.#turns.recovering = frame.recovering;
        break;
      case `${PREFIX}use_chat_response`:
        if (frame.done) this.#end(frame);
        else if (frame.body) this.#chunk(frame);
        if (frame.replay && frame.body && !frame.done) return; // A replay is shown once it is whole.
        break;
      case `${PREFIX}error`:
        this.#turns.stopRefused();
        this.problem = { name: "rejected", detail: frame.error };
        break;
      default:
        return;
    }
    this.#listener.changed();
  }

  #snapshot(frame) {
    this.history.takeNewest(frame);
    for (const { id } of frame.messages) this.#outbox.take(id);
    if (this.#stream) this.#stream.inHistory = true;
    if (frame.connect) this.#connected(frame.version);
  }

  #connected(version) {
    this.#listener.connected();
    this.connection = "open";
    this.loaded = true;
    this.#turns.clear();
    this.#handedOver = false; // If it is, the next frame says so.
    // A reply that is not stored yet stays in view until it is replayed, or the probe says it is gone.
    if (this.history.has(this.streamingMessage?.id)) this.#stream = null;
    if (["offline", "rejected"].includes(this.problem?.name)) this.problem = null;
    this.socket.send(frameOf("stream_resume_request", { probeId: newId() }));
    const catchUp = this.#missed.connected(version);
    if (catchUp) this.socket.send(catchUp);
    for (const entry of this.#outbox.entries) {
      if (entry.filesLost) this.#returnToComposer(entry.message, { name: "files-lost" });
      else if (entry.tooLarge) this.#returnToComposer(entry.message, { name: "too-large" });
      else if (entry.attempts >= MAX_ATTEMPTS) this.#returnToComposer(entry.message, { name: "refused" });
      else this.#post(entry);
    }
  }

  #closed(code, final) {
    const [first] = this.#outbox.entries;
    if (code === MESSAGE_TOO_BIG && first) first.tooLarge = true;
    if (final) {
      for (const { message } of this.#outbox.entries) this.#returnToComposer(message);
      this.#forget(); // Whoever is at the screen now may not read it.
      this.loaded = false;
      this.problem = { name: final };
    }
    this.connection = final ? "closed" : this.loaded ? "reconnecting" : "connecting";
    this.#listener.changed();
  }

  #forget() {
    this.history.takeNewest({ messages: [] });
    this.#asked.clear();
    this.#stream = null;
  }

  #chunk({ id, seq, body, continuation, replay }) {
    if (seq === 0) {
      const base = continuation && this.history.messages.findLast(({ role }) => role === "assistant");
      this.#stream = { id, reply: new Reply(`reply to ${id}`, base) };
      this.#turns.note(id, { begun: true });
    }
    if (this.#stream?.id !== id) return;
    if (!replay) this.#turns.heard();
    this.#stream.reply.apply(JSON.parse(body));
    this.#stream.inHistory = false;
  }

  /** Only the end of a turn that the server had accepted has a `version`. */
  #end({ id, body, error, replay, version, outcome = "completed" }) {
    if (replay) return; // It ended earlier, and the history says how.
    const ran = this.#stream?.id === id;
    if (ran) {
      // When turns end together, only the last is preceded by a snapshot.
      if (!this.#stream.inHistory) this.history.messages = this.#withReply(this.history.messages);
      this.#stream = null;
    }
    const unsent = this.#outbox.take(id);
    // A send that was stopped, or that failed, while it waited has left no trace in the history.
    const dropped = (error || outcome === "aborted") && !this.history.has(id) && this.#asked.get(id);
    const leftForPerson = this.#handedOver && outcome === "skipped";
    if (!ran && outcome !== "completed" && !leftForPerson && (dropped || unsent)) {
      const problem = error ? { name: "refused", detail: body } : outcome === "aborted" ? null : { name: "busy" };
      this.#returnToComposer(dropped || unsent, problem);
    }
    this.#asked.delete(id);
    if (version) this.#missed.sawEnd(version);
    if (this.#turns.remove(id) || version) this.#listener.ended(outcome);
  }

  #withReply(messages) {
    if (!this.#stream) return messages;
    const reply = this.#stream.reply.message;
    const find = (id) => messages.findIndex((message) => message.id === id);
    if (find(reply.id) >= 0) return messages.with(find(reply.id), reply);
    // It goes after its prompt, and before any messages that wait for turns of their own.
    const prompt = find(this.#stream.id);
    const place = prompt >= 0 ? prompt + 1 : messages.findIndex(({ id }) => this.#turns.has(id));
    return messages.toSpliced(place < 0 ? messages.length : place, 0, reply);
  }
}

function frameOf(type, fields) {
  return { type: PREFIX + type, ...fields };
}
