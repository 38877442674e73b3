// Sends that overlap a running turn, under each `message_concurrency`, through the published hook.
//
//   node concurrency.mjs --url URL --model URL [--only REGEX] [--trace FILE]
import assert from "node:assert/strict";
import { converge, count, last, on, reached, runScenarios, send } from "./scenarios.mjs";
import { gateAt, message, readOptions, textOf, until } from "./target.mjs";

const options = readOptions({ model: "" });
const [SECOND, THIRD] = ["second tokens=2", "third tokens=4"];

const shows = (tab, text) => tab.chat.messages.some((m) => textOf(m).includes(text));
const outcomes = (tab) => tab.turnEnds.map((end) => end.outcome).sort();

/** Two sends arrive while the first reply is held. Returns the later history, as texts and token counts. */
async function overlap({ room, open }, shape, expectedOutcomes, taken = (a, b, text) => shows(b, text)) {
  const [a, b, gate] = [await open("A"), await open("B"), gateAt(options.model)];
  send(a, gate.prompt);
  await reached(a, 3);
  for (const text of [SECOND, THIRD]) {
    send(a, text);
    await until(`the server to decide on "${text}"`, () => taken(a, b, text));
  }
  await gate.open();
  await until("every request to end", () => a.turnEnds.length === 3);
  await converge(room, shape, a, b);
  assert.deepEqual(outcomes(a), expectedOutcomes);
  assert.ok(!outcomes(b).includes("skipped"), "only the sender is told of a skipped send");
  const [, first, ...rest] = await room.history();
  assert.equal(count(first), 6, "the running turn was not interrupted");
  return rest.map((m) => (m.role === "user" ? textOf(m) : count(m)));
}

await runScenarios(options, {
  async queue(context) {
    const history = await overlap(context, "uauaua", ["completed", "completed", "completed"]);
    assert.deepEqual(history, [SECOND, 2, THIRD, 4]);
  },

  latest: on("probe-chat-latest", async (context) => {
    assert.deepEqual(await overlap(context, "uauua", ["completed", "completed", "skipped"]), [SECOND, THIRD, 4]);
  }),

  merge: on("probe-chat-merge", async (context) => {
    const history = await overlap(context, "uaua", ["completed", "completed", "skipped"]);
    assert.deepEqual(history, [`${SECOND}\n\n${THIRD}`, 4]);
  }),

  drop: on("probe-chat-drop", async (context) => {
    const rolledBack = (a, b, text) => a.turnEnds.length === [SECOND, THIRD].indexOf(text) + 1 && !shows(a, text);
    assert.deepEqual(await overlap(context, "ua", ["completed", "skipped", "skipped"], rolledBack), []);
  }),

  debounce: on("probe-chat-debounce", async (context) => {
    assert.deepEqual(await overlap(context, "uauua", ["completed", "completed", "skipped"]), [SECOND, THIRD, 4]);
  }),

  "debounce never delays a send to an idle conversation": on("slow-debounce", async ({ room, open }) => {
    const a = await open("A");
    send(a, SECOND);
    await converge(room, "ua", a);
  }),

  "a server's turn queues even under drop": on("probe-chat-drop", async ({ room, open }) => {
    const [a, gate] = [await open("A"), gateAt(options.model)];
    send(a, gate.prompt);
    await reached(a, 3);
    await Promise.all([room.save(message("user", SECOND)), gate.open()]);
    await converge(room, "uaua", a);
  }),

  "a regenerate queues even under drop": on("probe-chat-drop", async ({ room, open }) => {
    const [a, b, gate] = [await open("A"), await open("B"), gateAt(options.model)];
    send(a, gate.prompt);
    await reached(b, 3);
    const first = last(b).id;
    void b.chat.regenerate();
    await until("the request to leave", () => b.chat.status === "submitted");
    await gate.open();
    await until("a new reply", () => count(last(a)) === 6 && last(a).id !== first);
    await converge(room, "ua", a, b);
  }),

  async "a reconnect while a send is queued"({ room, open }) {
    const [a, b, gate] = [await open("A"), await open("B"), gateAt(options.model)];
    send(b, gate.prompt);
    await reached(a, 3);
    send(a, SECOND);
    await until("the send to be taken", () => shows(b, SECOND));
    a.socket.terminate();
    await until("the replay", () => a.received.some((frame) => frame.replayComplete));
    await gate.open();
    await converge(room, "uaua", a, b);
  },
});
