// What the scripts share: ways to look at a tab, and the loop that runs their scenarios.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { openTab } from "./tab.mjs";
import { Room, gateAt, nowMs, sleep, textOf, tokensIn, until } from "./target.mjs";

export const last = (tab) => tab.chat.messages.at(-1);
export const roles = (tab) => tab.chat.messages.map((m) => m.role[0]).join("");
export const count = (m) => (m?.role === "assistant" ? tokensIn(textOf(m)).length : 0);
export const toolPart = (m) => m?.parts.find((part) => part.type.startsWith("tool-"));
export const changes = (tab, key) => tab.renders.map((r) => r[key]).filter((v, i, all) => !i || v !== all[i - 1]);
export const quiet = ({ chat }) => chat.status === "ready" && !chat.isStreaming && !chat.isToolContinuation;
export const send = (tab, text) => void tab.chat.sendMessage({ text });
export const reached = (tab, n) => until(`${n} tokens`, () => count(last(tab)) >= n);

/** React merges states that come close together, so the model is held until the tab has shown each. */
export async function sendAndSeeEachStatus(room, tab, modelUrl) {
  const [start, gate] = [gateAt(modelUrl), gateAt(modelUrl)];
  send(tab, `${gate.prompt} start=${start.name}`);
  await until("the request to leave", () => tab.chat.status === "submitted");
  await start.open();
  await reached(tab, 3);
  await gate.open();
  await finished(tab, 6);
  await converge(room, "ua", tab);
  assert.deepEqual(changes(tab, "status"), ["ready", "submitted", "streaming", "ready"]);
}
export const finished = (tab, n) => until(`a finished reply of ${n} tokens`, () => count(last(tab)) >= n && quiet(tab));
export const digest = (messages) => messages.map((m) => [m.id, m.role, textOf(m), toolPart(m)?.state]);

/** No render, at any moment, showed a missing, repeated or reordered token. */
export function neverGarbled(tab) {
  for (const m of tab.renders.flatMap((r) => r.messages)) {
    const seen = tokensIn(textOf(m)).map((token) => token.index);
    assert.ok(seen.every((index, i) => index === i), `garbled reply: ${seen}`);
  }
}

/** Every tab ends up idle and showing what the server stored, in the given order of roles. */
export async function converge(room, shape, ...tabs) {
  const compare = async () => {
    const stored = await room.history();
    assert.equal(stored.map((m) => m.role[0]).join(""), shape, "roles in stored history");
    for (const tab of tabs) {
      assert.deepEqual(digest(tab.chat.messages), digest(stored), "a tab differs from stored history");
      assert.ok(quiet(tab), `a tab is still busy (status ${tab.chat.status})`);
    }
    return true;
  };
  await until("convergence", () => compare().catch(() => sleep(50))).catch(() => {});
  await sleep(150); // late frames must not undo it
  await compare();
  tabs.forEach(neverGarbled);
}

/** Runs each scenario in a fresh conversation, prints PASS or FAIL for it, and exits. */
export async function runScenarios(options, scenarios) {
  const trace = [];
  let failures = 0;
  let clientThrew; // a malformed frame can make the client throw from a socket listener
  process.on("uncaughtException", (error) => clientThrew(error));

  for (const [name, run] of Object.entries(scenarios).filter(([name]) => options.wanted(name))) {
    const room = new Room({ ...options, agent: run.agent ?? options.agent });
    const started = nowMs();
    const elapsed = () => Math.round(nowMs() - started);
    const tap = (tab) => (dir, frame) => trace.push({ scenario: name, ms: elapsed(), tab, dir, frame });
    const open = (tab, chatOptions) => openTab(room, tap(tab), chatOptions);
    const crash = new Promise((_, reject) => (clientThrew = reject));
    try {
      await Promise.race([run({ room, open }), crash]);
      console.log(`PASS  ${name} (${elapsed()} ms)`);
    } catch (error) {
      failures++;
      console.log(`FAIL  ${name}: ${error.message.replace(/\s+/g, " ").slice(0, 600)}`);
    }
    room.close();
  }
  if (options.trace) writeFileSync(options.trace, trace.map((row) => `${JSON.stringify(row)}\n`).join(""));
  process.exit(failures ? 1 : 0);
}

/** A scenario for another agent than the default. */
export const on = (agent, run) => Object.assign(run, { agent });
