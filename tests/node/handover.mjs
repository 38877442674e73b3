// A person takes over, as Cloudflare's hook and the stock useChat see it.
//
//   node handover.mjs --url URL [--only REGEX]
import assert from "node:assert/strict";
import { converge, last, runScenarios, send } from "./scenarios.mjs";
import { openHttpTab } from "./tab.mjs";
import { readOptions, until } from "./target.mjs";

/** `refresh` is how a client learns of a message that it did not ask for. */
async function story(room, tab, refresh) {
  await room.desk("hand_over");
  send(tab, "Anyone?");
  await converge(room, "u", tab);
  await room.desk("reply_as", "Yes.");
  await refresh();
  await converge(room, "ua", tab);
  assert.equal(last(tab).metadata.staffMember.name, "Sam");

  await room.desk("hand_back");
  send(tab, "tokens=2");
  await converge(room, "uaua", tab);
  const stored = await room.history();
  tab.chat.regenerate({ messageId: stored[1].id });
  await until("a refusal", () => tab.chat.status === "error");
  assert.match(tab.chat.error.message, /message from staff/);
  assert.deepEqual(await room.history(), stored);
}

await runScenarios(readOptions(), {
  async useAgentChat({ room, open }) {
    const tab = await open("a");
    await story(room, tab, () => {});
    await until("the reply to come back", () => tab.chat.messages.length === 4);
    const told = tab.received.filter(({ type }) => type === "handover");
    assert.deepEqual(told.map((frame) => frame.handedOver), [true, false]);
  },

  async useChat({ room }) {
    const tab = await openHttpTab(room);
    await story(room, tab, async () => tab.chat.setMessages(await room.history()));
  },
});
