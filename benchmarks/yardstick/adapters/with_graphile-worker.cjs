// Graphile Worker on Node, with the settings of its performance page. It deletes the jobs that succeed.
const { Logger, makeWorkerUtils, run, runMigrations } = require("graphile-worker");
const { main, text, trial } = require("./verbs.cjs");

const options = {
  logger: new Logger(() => (level, message) => level === "error" && console.error(message)),
  preset: {
    worker: {
      connectionString: `postgresql://app@127.0.0.1:${trial.port}/app`,
      concurrentJobs: 24,
      maxPoolSize: 25,
      localQueue: { size: 500 },
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0,
    },
  },
};

function work(note) {
  process.env.NO_LOG_SUCCESS = "1";
  const job = async ({ number, argument }) => note(number, argument);
  run({ ...options, taskList: { job }, parsedCronItems: [] });
}

async function connect() {
  const queue = await makeWorkerUtils(options);
  return {
    call: (number) => ({ identifier: "job", payload: { number, argument: text } }),
    one: ({ identifier, payload }) => queue.addJob(identifier, payload),
    bulk: (calls) => queue.addJobs(calls),
  };
}

main({ prepare: () => runMigrations(options), work, connect });
