// A tool call: its name and state, what it was given and gave back, and the buttons that answer it.

import { failure } from "./client-tools.js";
import { element, setHidden } from "./dom.js";
import { toolName } from "./reply.js";

// Nobody should approve what they have not seen, or be left to guess what they are waiting for.
const SHOWN_OPEN = ["asking", "waiting"];

export class ToolCallView {
  #context;
  #shown = [];
  #name = element("span", { className: "ac-call-name", dir: "auto" });
  #state = element("span", { className: "ac-call-state" });
  #summary = element("summary", {}, this.#name, " ", this.#state);
  #body = element("div", { className: "ac-call-body" });
  #details = element("details", {}, this.#summary, this.#body);
  #error = element("div", { className: "ac-call-error", dir: "auto" });
  #note = element("div", { className: "ac-call-note" });
  #buttons = element("div", { className: "ac-call-buttons", role: "group", hidden: true });
  node = element("div", { className: "ac-call" }, this.#details, this.#error, this.#note, this.#buttons);

  constructor(context) {
    this.#context = context;
  }

  get spoken() {
    const headline = `${this.#name.textContent}: ${this.#state.textContent}.`;
    return [headline, this.#error.textContent, this.#note.textContent].filter(Boolean).join(" ");
  }

  update(part, message) {
    const { translate } = this.#context;
    const tool = toolName(part);
    const state = stateOf(part, tool, this.#context);
    const note = noteOn(part, state, message, translate);
    const shown = [part.toolCallId, state, note, part.input, part.output, part.errorText];
    if (shown.every((value, index) => value === this.#shown[index])) return;
    const isSameCall = shown[0] === this.#shown[0];
    this.#shown = shown;

    this.#name.textContent = translate(`tool-${tool}`) ?? part.title ?? sentence(tool);
    this.#state.textContent = translate(`call-${state}`);
    this.#error.textContent = state === "failed" ? errorOf(part, translate) : "";
    this.#note.textContent = note;
    this.#body.replaceChildren(
      ...section(translate("input"), part.input),
      ...section(translate("output"), part.output),
    );
    const before = this.node.dataset.state;
    if (state === before && isSameCall) return;

    if (SHOWN_OPEN.includes(state) || SHOWN_OPEN.includes(before)) this.#details.open = SHOWN_OPEN.includes(state);
    Object.assign(this.node.dataset, { state, tool });
    const buttons = this.#buttonsFor(state, part.toolCallId);
    setHidden(this.#buttons, !buttons.length, this.#summary);
    this.#buttons.ariaLabel = this.#name.textContent;
    this.#buttons.replaceChildren(...buttons);
  }

  #buttonsFor(state, id) {
    const { translate, answer, giveResult } = this.#context;
    const button = (name, onclick) =>
      element("button", { type: "button", className: `ac-button ac-${name}`, onclick }, translate(name));
    if (state === "unsupported") return [button("skip", () => giveResult(id, failure("The page cannot run this tool.")))];
    if (state === "asking") return [button("approve", () => answer(id, true)), button("deny", () => answer(id, false))];
    return [];
  }
}

/** `details` is what the server adds to a stored call that has had to wait for an answer. */
function stateOf({ state, approval, preliminary, details }, tool, { staffTools, canRun }) {
  const known = details?.state;
  switch (state) {
    case "approval-requested":
      return staffTools.has(tool) ? "waiting" : "asking";
    case "approval-responded":
      return approval?.approved ? "approved" : "denied";
    case "output-available":
      return preliminary ? "running" : "done";
    case "output-error":
      return known === "not-run" ? known : "failed";
    case "output-denied":
      return known === "expired" ? known : "denied";
    default:
      if (known === "needs-result" && !canRun(tool)) return "unsupported";
      return known === "needs-other-user" ? known : "running";
  }
}

/** The package's own errors are translated. One of them is followed by details, which are not. */
function errorOf({ errorText }, translate) {
  const translated = (text) => translate(`error-${text}`);
  return translated(errorText) ?? String(errorText ?? "").replace(/^[^.]*\./, (first) => translated(first) ?? first);
}

function noteOn({ approval, details, progress }, state, { parts }, translate) {
  if (progress && (state === "running" || state === "approved")) return progress;
  const name = details?.answeredBy;
  const answerer = name && approval && translate(approval.approved ? "approved-by" : "denied-by", { name });
  const isHeld = state === "approved" && parts.some(awaitsAnswer);
  return [answerer, translate(isHeld ? "note-held" : `note-${state}`)].filter(Boolean).join(" ");
}

const awaitsAnswer = ({ state, details }) => state === "approval-requested" || (state === "input-available" && details);

function sentence(name) {
  return name.replace(/[_-]+/g, " ").replace(/^./, (first) => first.toUpperCase());
}

function section(label, value) {
  if (value === undefined || value === null) return [];
  const isRecord = typeof value === "object" && !Array.isArray(value);
  const rows = isRecord ? Object.entries(value).map(([key, item]) => [sentence(key), item]) : [];
  if (isRecord && !rows.length) return [];
  const content = isRecord
    ? element("dl", {}, ...rows.flatMap(([key, item]) => [element("dt", {}, key), datum("dd", item)]))
    : datum("div", value);
  return [element("div", { className: "ac-call-label" }, label), content];
}

function datum(tag, value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return element(tag, { className: "ac-call-value" }, element("bdi", {}, text));
}
