// Times many replies at once, and prints the figures as JSON.
//
//   node streams.mjs --url URL --agent NAME --streams N --pids PID,PID
//
// Each reply is 20 tokens a second for 20 seconds, and they start over the first 10.
// The CPU time is that of the processes in --pids.
import { readFileSync } from "node:fs";
import { readOptions, sleep } from "../../tests/node/target.mjs";
import { Talker, quantile, times } from "./talker.mjs";

const options = readOptions({ streams: "100", pids: "" });
const streams = Number(options.streams);

function cpuMs() {
  const ticks = options.pids.split(",").map((pid) => {
    const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
    return Number(fields[11]) + Number(fields[12]); // User and system time, in ticks of 10 ms.
  });
  return 10 * ticks.reduce((sum, n) => sum + n);
}

await times(10, async () => (await Talker.open(options)).turn("tokens=50")); // Warms caches and pools.
const talkers = await times(streams, () => Talker.open(options));

const cpuBefore = cpuMs();
const turns = await Promise.all(
  talkers.map((talker, i) => sleep((i * 10_000) / streams).then(() => talker.turn("tokens=400 gap_ms=50"))),
);
const cpu = cpuMs() - cpuBefore;
for (const talker of talkers) await talker.finish();

const lags = turns.flatMap((turn) => turn.lags);
const figures = {
  streams_p50: quantile(lags, 0.5),
  streams_p99: quantile(lags, 0.99),
  streams_worst: quantile(lags, 1),
  streams_first: quantile(turns.map((turn) => turn.firstMs), 0.99),
  streams_cpu: (cpu * 1000) / lags.length,
};
console.log(JSON.stringify(figures));
process.exit(0);
