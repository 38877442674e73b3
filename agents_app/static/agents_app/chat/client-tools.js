// The page's functions for `@tool(client=True)`. Each call is run once in this tab.

import { bytesOf } from "./files.js";
import { toolName } from "./reply.js";

export class ClientTools {
  #functions = new Map();
  #calls = new Map(); // By id: `{result, sent}`, with no result while it runs.

  register(name, implementation) {
    if (typeof implementation !== "function") throw new TypeError(`The tool ${name} needs a function.`);
    this.#functions.set(name, implementation);
  }

  has(name) {
    return this.#functions.has(name);
  }

  /** Runs the calls that wait for this page, and sends each result until a connection has carried it. */
  serve(conversation, maxBytes) {
    if (conversation.connection !== "open") {
      for (const call of this.#calls.values()) call.sent = false;
      return;
    }
    for (const part of conversation.history.messages.flatMap(({ parts }) => parts.filter(needsResult))) {
      const id = part.toolCallId;
      if (!this.#calls.has(id) && this.has(toolName(part))) {
        this.#calls.set(id, {});
        this.#run(part, maxBytes).then((result) => {
          this.#calls.set(id, { result });
          this.serve(conversation, maxBytes);
        });
      }
      const call = this.#calls.get(id);
      if (call?.result && !call.sent) call.sent = conversation.giveResult(id, call.result);
    }
  }

  async #run(part, maxBytes) {
    try {
      const run = this.#functions.get(toolName(part));
      const output = (await run(structuredClone(part.input), { toolCallId: part.toolCallId })) ?? null;
      return bytesOf(output) > maxBytes ? failure("The result was too large.") : { output };
    } catch (error) {
      return failure(String(error?.message ?? error));
    }
  }
}

export const failure = (errorText) => ({ state: "output-error", errorText });

const needsResult = ({ state, details }) => state === "input-available" && details?.state === "needs-result";
