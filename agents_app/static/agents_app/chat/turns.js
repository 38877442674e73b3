// The turns that are queued or running, and what to say of them while there is nothing to read.

const SLOW_MS = 10_000;
const SOON_MS = 60_000;
// The second half of a double click must not stop the next turn.
const STOP_PAUSE_MS = 1000;

export class Turns {
  recovering = false;
  #open = new Map(); // By request id, oldest first: `{typed, begun, stopping}`.
  #heardAt = 0;
  #retryAt = 0;
  #stoppedAt = -Infinity;

  /** The id of the one that is running, or else of the next. */
  get current() {
    const ids = [...this.#open.keys()];
    return ids.find((id) => this.#open.get(id).begun) ?? ids[0];
  }

  get isRunning() {
    return Boolean(this.#open.get(this.current)?.begun);
  }

  get canStop() {
    const turn = this.#open.get(this.current);
    return Boolean(turn) && !turn.stopping && performance.now() - this.#stoppedAt > STOP_PAUSE_MS;
  }

  has(id) {
    return this.#open.has(id);
  }

  /** Adds a turn, or adds to what is known of it. */
  note(id, facts) {
    if (!this.#open.size) this.#heardAt = performance.now();
    this.#open.set(id, { ...this.#open.get(id), ...facts });
  }

  /** Returns whether it was open. */
  remove(id) {
    if (id === this.current) this.heard();
    return this.#open.delete(id);
  }

  clear() {
    this.#open.clear();
    this.recovering = false;
  }

  /** The current turn has made progress. */
  heard() {
    this.#heardAt = performance.now();
    this.#retryAt = 0;
  }

  waitForModel(seconds) {
    this.#retryAt = performance.now() + seconds * 1000;
  }

  stopping() {
    this.note(this.current, { stopping: true });
    this.#stoppedAt = performance.now();
  }

  stopRefused() {
    for (const turn of this.#open.values()) turn.stopping = false;
  }

  /** `{name, time?}`, where `name` is a string's, or "idle". */
  status({ runsTool }) {
    const turn = this.#open.get(this.current);
    if (!turn) return { name: "idle" };
    if (turn.stopping) return { name: "stopping" };
    if ([...this.#open.values()].some(({ typed }) => typed)) {
      const wait = this.#retryAt - performance.now();
      if (wait > SOON_MS) return { name: "model-busy-until", time: Date.now() + wait };
      if (wait > 0) return { name: "model-busy" };
      if (performance.now() - this.#heardAt > SLOW_MS) {
        return { name: !turn.begun ? "slow-queue" : runsTool ? "slow-tool" : "slow-model" };
      }
    }
    return { name: this.recovering ? "recovering" : turn.typed ? "replying" : "background" };
  }
}
