// Runs one benchmark trial through BullMQ. The first argument is the path of the trial's JSON file.
// Prints the result as JSON. `trial.rs` writes the file and reads the result.
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Queue, Worker } from "bullmq";

/**
 * @typedef {object} Trial
 * @property {string} redisUrl
 * @property {number[]} delaysMs The delay of each job.
 * @property {number | null} ratePerSecond If null, jobs are added as fast as Redis accepts them.
 * @property {string[]} bodies Reused in rotation.
 * @property {number} prefetch
 * @property {number} consumerCount
 * @property {boolean} isSimultaneous If true, delays count from the start of the trial.
 * @property {boolean} expectsDelivery If false, the trial ends when all jobs have been added.
 * @property {number} lossTimeoutMs How long to wait after the last due time and the last arrival.
 */

/** @type {Trial} */
const trial = JSON.parse(readFileSync(process.argv[2], "utf8"));
// These two apply only to a trial without a rate.
const BATCH_SIZE = 500;
const MAX_BATCHES_IN_FLIGHT = 4;

const connection = { url: trial.redisUrl };
/** @type {Map<number, number>} The time of each job's first arrival, by its number. */
const arrivalTimes = new Map();
let duplicateCount = 0;
let lastArrivalTime = 0;

/** @param {import("bullmq").Job<{number: number}>} job */
async function recordArrival(job) {
  lastArrivalTime = performance.now();
  if (arrivalTimes.has(job.data.number)) duplicateCount += 1;
  else arrivalTimes.set(job.data.number, lastArrivalTime);
}

const queue = new Queue("bench", { connection, defaultJobOptions: { removeOnComplete: true } });
const workerOptions = { connection, concurrency: Math.min(trial.prefetch, 50) };
const createWorker = () => new Worker("bench", recordArrival, workerOptions);
const workers = Array.from({ length: trial.consumerCount }, createWorker);
await Promise.all([queue, ...workers].map((client) => client.waitUntilReady()));

const rate = trial.ratePerSecond;
const startTime = performance.now();
/** @type {number[]} */
const dueTimes = [];
/** @type {Promise<unknown>[]} */
const batchRequests = [];
while (dueTimes.length < trial.delaysMs.length) {
  const now = performance.now();
  const batchEnd = rate
    ? Math.floor(((now - startTime) * rate) / 1000) + 1
    : dueTimes.length + BATCH_SIZE;
  const jobs = [];
  for (const delay of trial.delaysMs.slice(dueTimes.length, batchEnd)) {
    const number = dueTimes.length;
    const scheduledTime = rate ? startTime + (number * 1000) / rate : now;
    dueTimes.push((trial.isSimultaneous ? startTime : scheduledTime) + delay);
    const opts = { delay: trial.isSimultaneous ? Math.ceil(startTime + delay - now) : delay };
    const body = trial.bodies[number % trial.bodies.length];
    jobs.push({ name: "bench", data: { number, body }, opts });
  }
  if (jobs.length > 0) batchRequests.push(queue.addBulk(jobs));
  await (rate ? sleep(1) : batchRequests.at(-MAX_BATCHES_IN_FLIGHT));
}
await Promise.all(batchRequests);
const publishSeconds = (performance.now() - startTime) / 1000;

const lastDueTime = dueTimes.reduce((latest, dueTime) => Math.max(latest, dueTime));
const getDeadline = () => Math.max(lastDueTime, lastArrivalTime) + trial.lossTimeoutMs;
const hasOutstandingJobs = () => trial.expectsDelivery && arrivalTimes.size < dueTimes.length;
while (hasOutstandingJobs() && performance.now() < getDeadline()) {
  await sleep(100);
}
await Promise.all([queue, ...workers].map((client) => client.close()));
const latenessMs = [...arrivalTimes].map(([number, time]) => time - dueTimes[number]);
console.log(JSON.stringify({ latenessMs, duplicateCount, publishSeconds }));
