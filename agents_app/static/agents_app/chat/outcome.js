// The note under a reply that did not end well, or in place of one that never came.

import { element, setHidden, setText } from "./dom.js";

export class OutcomeView {
  #text = element("span", { className: "ac-outcome-text" });
  #button = element("button", { type: "button", className: "ac-button ac-retry" });
  node = element("div", { className: "ac-outcome" }, this.#text, this.#button);
  #context;

  constructor(context) {
    this.#context = context;
  }

  get spoken() {
    return this.#text.textContent;
  }

  update({ id, outcome: { state, background, retry } }) {
    const { translate, input } = this.#context;
    this.node.dataset.state = state;
    setText(this.#text, (background && translate(`${state}-in-background`)) || translate(state));
    setText(this.#button, translate(state === "cut-short" ? "continue" : "retry"));
    setHidden(this.#button, !retry, input);
    this.#button.onclick = () => {
      input.focus({ preventScroll: true }); // The button is about to go.
      this.#context.retry(id);
    };
  }
}
