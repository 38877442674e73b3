// Finds the turns that ended while there was no connection, by the conversation's version.

export class MissedTurns {
  #version; // The end of each turn up to here has been reported, or asked for.
  #unanswered;

  /** Returns the frame that asks for them, if any can have been missed. */
  connected(version) {
    const since = this.#unanswered ?? this.#version;
    this.#version = version;
    this.#unanswered = since < version ? since : undefined;
    return since < version ? { type: "widget_catch_up", since, until: version } : undefined;
  }

  answered() {
    this.#unanswered = undefined;
  }

  sawEnd(version) {
    this.#version = Math.max(this.#version, version);
  }
}
