// Chunks to message: the part of agents_app/wire/reply.py that a reader can see.

const WHOLE_PARTS = new Set(["file", "reasoning-file", "source-url", "source-document", "custom"]);
const STATE_AFTER = {
  "tool-input-start": "input-streaming",
  "tool-input-available": "input-available",
  "tool-input-error": "output-error",
  "tool-approval-request": "approval-requested",
  "tool-approval-response": "approval-responded",
  "tool-output-available": "output-available",
  "tool-output-error": "output-error",
  "tool-output-denied": "output-denied",
};

export const toolName = (part) => String(part.toolName ?? part.type.slice("tool-".length));

export class Reply {
  #open = new Map();

  /** Given a `base`, the chunks extend a copy of that message. */
  constructor(id, base) {
    this.message = base ? { ...structuredClone(base), outcome: null } : { id, role: "assistant", parts: [] };
  }

  get runsTool() {
    return this.message.parts.some(
      ({ state, preliminary }) => preliminary || state === "input-available" || state === "approval-responded",
    );
  }

  apply(chunk) {
    const [, kind, phase] = /^(text|reasoning)-(start|delta|end)$/.exec(chunk.type) ?? [];
    if (kind) this.#applyText(kind, phase, chunk);
    else if (chunk.type in STATE_AFTER) this.#applyTool(chunk);
    else if (WHOLE_PARTS.has(chunk.type)) this.message.parts.push(chunk);
    else if (chunk.type === "data-agents-progress") this.#applyProgress(chunk.data);
    else if (chunk.type === "start-step") this.message.parts.push({ type: "step-start" });
    else if (chunk.type === "reset-step") this.#resetStep();
    else if (chunk.type === "start" && chunk.messageId) this.message.id = chunk.messageId;
  }

  #applyProgress({ toolCallId, text }) {
    const part = this.message.parts.find((part) => part.toolCallId === toolCallId);
    if (part) part.progress = text;
  }

  #resetStep() {
    const { parts } = this.message;
    parts.length = parts.findLastIndex(({ type }) => type === "step-start") + 1;
  }

  #applyText(type, phase, { id, delta }) {
    const key = `${type} ${id}`;
    if (phase === "start") {
      this.#open.set(key, { type, text: "", state: "streaming" });
      this.message.parts.push(this.#open.get(key));
    } else if (phase === "delta") this.#open.get(key).text += delta;
    else this.#open.get(key).state = "done";
  }

  #applyTool({ type, toolCallId, toolName, ...chunk }) {
    let part = this.message.parts.find((part) => part.toolCallId === toolCallId);
    if (!part && !toolName) return;
    if (!part) this.message.parts.push((part = { type: `tool-${toolName}`, toolCallId }));
    part.state = STATE_AFTER[type];
    part.preliminary = chunk.preliminary;
    for (const key of ["input", "output", "errorText", "title"]) if (key in chunk) part[key] = chunk[key];
    if ("approved" in chunk) part.approval = { approved: chunk.approved };
  }
}
