// Drives the AI SDK's stock useChat and DefaultChatTransport against the event-stream routes.
//
//   node use-chat.mjs --url URL --model URL [--only REGEX]
import assert from "node:assert/strict";
import { lastAssistantMessageIsCompleteWithApprovalResponses, lastAssistantMessageIsCompleteWithToolCalls } from "ai";
import { converge, digest, finished, last, on, quiet, reached, runScenarios, send, sendAndSeeEachStatus, toolPart } from "./scenarios.mjs";
import { openHttpTab } from "./tab.mjs";
import { gateAt, readOptions, textOf, until } from "./target.mjs";

const options = readOptions({ model: "" });

async function decide(room, approved, prompt = "tokens=6") {
  const a = await openHttpTab(room, { sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses });
  send(a, `tool=deploy ${prompt}`);
  await until("an approval request", () => toolPart(last(a))?.state === "approval-requested" && quiet(a));
  a.chat.addToolApprovalResponse({ id: toolPart(last(a)).approval.id, approved });
  return a;
}

await runScenarios(options, {
  async "send, regenerate and edit"({ room }) {
    const a = await openHttpTab(room);
    await sendAndSeeEachStatus(room, a, options.model);
    const first = last(a).id;
    await a.chat.regenerate();
    await converge(room, "ua", a);
    assert.notEqual(last(a).id, first);
    await a.chat.sendMessage({ text: "tokens=2", messageId: a.chat.messages[0].id });
    await converge(room, "ua", a);
    assert.equal(textOf(a.chat.messages[0]), "tokens=2");
  },

  async resume({ room }) {
    const [a, gate] = [await openHttpTab(room, { resume: true }), gateAt(options.model)];
    send(a, gate.prompt);
    await reached(a, 3);
    const b = await openHttpTab(room, { resume: true });
    await reached(b, 3);
    await gate.open();
    await converge(room, "ua", a, b);
  },

  async "a send waits for the running turn"({ room }) {
    const [a, b, gate] = [await openHttpTab(room), await openHttpTab(room), gateAt(options.model)];
    send(a, gate.prompt);
    await reached(a, 3);
    send(b, "tokens=2");
    await until("the send to be taken", async () => (await room.history()).length === 2);
    await gate.open();
    await finished(a, 6);
    await finished(b, 2);
    assert.deepEqual(digest([...a.chat.messages, ...b.chat.messages]), digest(await room.history()));
  },

  async approval({ room }) {
    const a = await decide(room, true);
    await finished(a, 6);
    await converge(room, "ua", a);
    assert.deepEqual(toolPart(last(a)).output, { deployed: "staging" });
  },

  async denial({ room }) {
    const a = await decide(room, false);
    await finished(a, 6);
    await converge(room, "ua", a);
    assert.equal(toolPart(last(a)).state, "output-denied");
  },

  async "resume after an approval"({ room }) {
    const gate = gateAt(options.model);
    const a = await decide(room, true, gate.prompt);
    await reached(a, 3);
    const b = await openHttpTab(room, { resume: true });
    await reached(b, 3);
    await gate.open();
    await converge(room, "ua", a, b);
    assert.equal(last(b).parts.length, last(a).parts.length);
  },

  async "client tool"({ room }) {
    const a = await openHttpTab(room, {
      sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithToolCalls,
      onToolCall: ({ toolCall }) =>
        void a.chat.addToolOutput({ tool: "locate", toolCallId: toolCall.toolCallId, output: "here" }),
    });
    send(a, "tool=locate tokens=6");
    await finished(a, 6);
    await converge(room, "ua", a);
    assert.equal(toolPart((await room.history()).at(-1)).output, "here");
  },

  async error({ room }) {
    const a = await openHttpTab(room);
    send(a, "tokens=9 gap_ms=20 fail_after=4");
    await until("status error", () => a.chat.status === "error");
    assert.equal(a.chat.error.message, "The reply could not be completed.");
    send(a, "tokens=7");
    await converge(room, "uaua", a);
  },

  refusal: on("owned", async ({ room }) => {
    room.history = () => [];
    const a = await openHttpTab(room);
    send(a, "Hello");
    await until("status error", () => a.chat.status === "error");
    assert.match(a.chat.error.message, /You may not/);
  }),
});
