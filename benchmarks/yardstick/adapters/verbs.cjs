// What a Node adapter's process does: the verbs of verbs.py, and the ledger of probe.py.
const fs = require("fs");
const { setTimeout: sleep } = require("timers/promises");

const trial = JSON.parse(process.env.TRIAL);
const now = () => Number(process.hrtime.bigint()) / 1e9; // the clock of Python's time.monotonic

// Returns the function that checks a job's payload and notes that it ran.
function openLedger() {
  // Node cannot map a file, so the ledger is written on a timer.
  const ledger = fs.openSync(`${trial.name}.runs`, "r+");
  const cells = [now(), 0];
  setInterval(() => cells.length && fs.writeSync(ledger, new Float64Array(cells.splice(0))), 20);
  return (number, payload) => {
    if (payload.length !== trial.size) throw new Error(`job ${number} got ${payload.length} characters`);
    cells.push(now(), number);
  };
}

// `call` makes a job's call from its number. `one` sends a call, `bulk` a list of them, and `check` awaits a result.
async function send({ call, one, bulk, check }) {
  const each = async (calls) => {
    for (const call of calls) await one(call);
  };
  const [first, ...calls] = Array.from({ length: trial.jobs + 1 }, (_, n) => call(trial.first + n));
  await one(first);
  fs.writeFileSync(`${trial.name}.ready`, "");
  await new Promise((go) => process.stdin.on("end", go).resume());
  const times = [now()];
  if (trial.verb === "bulk") {
    const batch = Math.max(1, Math.min(1000, Math.floor(2 ** 23 / trial.size)));
    for (let start = 0; start < calls.length; start += batch) await bulk(calls.slice(start, start + batch));
  } else if (trial.verb === "results") {
    for (const call of calls) await check(call, await one(call));
  } else if (trial.verb === "paced") {
    for (const call of calls) {
      await sleep(1000 * trial.pause);
      times.push(now());
      await one(call);
    }
    return times.slice(1);
  } else if (trial.verb === "crowd") {
    await Promise.all(Array.from({ length: 50 }, (_, n) => each(calls.filter((_, at) => at % 50 === n))));
  } else await each(calls);
  return [...times, now()];
}

async function timeAlone() {
  const began = now();
  await sleep(10);
  return [began, now()];
}

// `work` takes the ledger's function, and `connect` gives what `send` takes.
async function main({ prepare, work, connect }) {
  if (trial.verb === "work") return work(openLedger());
  let times = [];
  if (trial.verb === "prepare") await prepare?.();
  else times = await (trial.verb === "alone" ? timeAlone() : send(await connect()));
  fs.writeFileSync(`${trial.name}.part`, JSON.stringify(times));
  fs.renameSync(`${trial.name}.part`, `${trial.name}.json`);
  process.exit();
}

module.exports = { main, sleep, text: "x".repeat(trial.size), trial };
