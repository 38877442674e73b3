// A client over a raw WebSocket. Each turn posts the whole transcript, as the React client does.
//
// The server must stream from tests/node/mock-llm.mjs on this machine, whose tokens carry the time of sending.
import { once } from "node:events";
import WebSocket from "ws";
import { RESPONSE, Room, message, nowMs, tokensIn, uid } from "../../tests/node/target.mjs";

export const quantile = (samples, q) => samples.toSorted((a, b) => a - b)[Math.ceil(q * samples.length) - 1];

async function connect(room) {
  const socket = new WebSocket(room.url.replace(/^http/, "ws"), { perMessageDeflate: false });
  room.sockets.push(socket);
  socket.on("message", (data) => {
    const arrivedMs = nowMs();
    const frame = JSON.parse(data);
    socket.emit(frame.type === "cf_agent_identity" ? "identified" : "frame", frame, arrivedMs);
  });
  await once(socket, "identified", { signal: AbortSignal.timeout(30_000) });
  return socket;
}

export async function times(n, step) {
  const results = [];
  for (let i = 0; i < n; i++) results.push(await step(i));
  return results;
}

/** One socket on one fresh conversation, holding the transcript as a browser would. */
export class Talker {
  static async open(options, historyLength = 0) {
    const room = new Room(options);
    const filler = (_, i) => message(i % 2 ? "assistant" : "user", `${i} `.padEnd(200, "lorem ipsum "));
    const messages = Array.from({ length: historyLength }, filler);
    if (historyLength) await room.persist(...messages);
    return Object.assign(new Talker(), { room, messages, socket: await connect(room) });
  }

  /** Runs a turn to its done frame; rejects unless every token came exactly once, in order. */
  turn(prompt) {
    const { socket, messages } = this;
    const id = uid();
    messages.push(message("user", prompt));
    const init = { method: "POST", body: JSON.stringify({ messages, trigger: "submit-message" }) };
    const request = JSON.stringify({ id, init, type: "cf_agent_use_chat_request" });
    const reply = { role: "assistant", parts: [{ type: "step-start" }, { type: "text", text: "", state: "done" }] };
    const lags = [];
    let firstMs;
    const { promise, resolve, reject } = Promise.withResolvers();
    const timer = setTimeout(() => reject(new Error("a turn took over 5 minutes")), 300_000);

    function onFrame(frame, arrivedMs) {
      if (frame.type !== RESPONSE || frame.id !== id) return;
      if (frame.error) return reject(new Error(`turn failed: ${frame.body}`));
      const chunk = frame.body ? JSON.parse(frame.body) : {};
      if (chunk.type === "start") reply.id = chunk.messageId;
      if (chunk.type === "finish") reply.metadata = chunk.messageMetadata;
      if (chunk.type === "text-delta") {
        firstMs ??= arrivedMs - sentMs;
        reply.parts[1].text += chunk.delta;
        for (const token of tokensIn(chunk.delta)) {
          if (token.index !== lags.length) return reject(new Error("a token was lost or repeated"));
          lags.push(arrivedMs - token.sentMs);
        }
      }
      if (!frame.done) return;
      if (lags.length !== Number(prompt.match(/tokens=(\d+)/)[1])) return reject(new Error("reply was cut short"));
      messages.push(reply);
      resolve({ firstMs, lags, totalMs: arrivedMs - sentMs });
    }

    const onClose = () => reject(new Error("a socket was closed"));
    socket.on("frame", onFrame).on("close", onClose);
    const sentMs = nowMs();
    socket.send(request);
    return promise.finally(() => {
      clearTimeout(timer);
      socket.off("frame", onFrame).off("close", onClose);
    });
  }

  /** A fast server that lost messages does not get a score. */
  async finish() {
    const stored = (await this.room.history()).length;
    if (stored !== this.messages.length) throw new Error(`${stored} messages stored, expected ${this.messages.length}`);
    this.room.close();
  }
}
