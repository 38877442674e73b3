// One of the site's own tokens, as Cloudflare's hook passes it. The conversation starts with a large file.
//
//   node token.mjs --url URL --agent SLUG --name NAME --token TOKEN
import assert from "node:assert/strict";
import { finished, roles, runScenarios, send } from "./scenarios.mjs";
import { readOptions } from "./target.mjs";

const { name, token, ...options } = readOptions({ name: "", token: "" });

async function chatsWith(query, { room, open }) {
  room.name = name;
  const tab = await open("a", { query });
  // The first render has only what the hook fetched over HTTP.
  const file = await fetch(tab.renders[0].messages[0].parts[0].url);
  assert.equal((await file.arrayBuffer()).byteLength, 20_000);
  const before = roles(tab);
  const tokens = before.length + 1;
  send(tab, `tokens=${tokens}`);
  await finished(tab, tokens);
  assert.equal(roles(tab), `${before}ua`);
}

await runScenarios(options, {
  fixed: (scenario) => chatsWith({ token }, scenario),
  renewed: (scenario) => chatsWith(async () => ({ token }), scenario),
});
