// One topic of invoices, used three ways at once: a ledger follows it, analytics rebuilds from a past time, and a
// rate-limited queue sends an email for each. It uses the broker at WEIR_SERVER, or else starts one of its own.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { connect } from 'weir';

const HOUR_MS = 3_600_000;
const COUNT = 24;

async function ownBroker() {
  const { startBroker } = await import('weir/broker');
  const dataDir = await mkdtemp(join(tmpdir(), 'weir-invoices-'));
  const broker = await startBroker({ dataDir, kafka: 0, grpc: 0, http: 0, logLevel: 'warn' });
  return { server: broker.server, stop: () => broker.stop().then(() => rm(dataDir, { recursive: true })) };
}

const broker = process.env.WEIR_SERVER ? undefined : await ownBroker();
const weir = connect(broker?.server);

await weir.topics.create('invoices', { partitions: 3 });
await weir.queues.create('emails', { topic: 'invoices', maxAttempts: 3, backoffMs: 100, maxPerSecond: 20 });

// An invoice for each of the last 24 hours. One has an address that the mailer cannot use.
const now = Date.now();
await weir.producer('invoices').sendAll(
  Array.from({ length: COUNT }, (_, index) => {
    const [number, customer] = [index + 1, `customer-${index % 5}`];
    const email = number === 13 ? `${customer} at example.com` : `${customer}@example.com`;
    return {
      key: customer,
      json: { number, email, cents: 1000 * number },
      timestamp: now - (COUNT - number) * HOUR_MS,
    };
  }),
);
console.log(`published ${COUNT} invoices`);

/** Adds up the next `count` invoices as a member of `group`. */
async function addUp(group, count) {
  const consumer = weir.consume('invoices', { group });
  let [seen, cents] = [0, 0];
  for await (const record of consumer) {
    cents += record.json().cents;
    if (++seen === count) consumer.stop();
  }
  return `${seen} invoices, ${cents / 100} in all`;
}

async function ledger() {
  console.log(`ledger: ${await addUp('ledger', COUNT)}`);
}

async function analytics() {
  console.log(`analytics: ${await addUp('analytics', COUNT)}`);
  await weir.groups.reset('analytics', { topic: 'invoices', to: new Date(now - 5.5 * HOUR_MS) });
  console.log(`analytics, rebuilt for the last six hours: ${await addUp('analytics', 6)}`);
}

async function untilEmailsRest() {
  for (;;) {
    const stats = await weir.queues.stats('emails');
    if (stats.ready + stats.inFlight + stats.delayed === 0) return stats;
    await delay(50);
  }
}

async function emails() {
  const sent = new Set();
  let repairAddress = (address) => address;
  const sendEmail = async (job) => {
    const { number, email } = job.json();
    if (number % 10 === 0 && job.attempt === 1) throw new Error('the mail server is busy');
    if (!repairAddress(email).includes('@')) throw new Error(`bad address "${email}"`);
    await delay(10);
    sent.add(number);
  };
  const worker = weir.worker('emails', sendEmail, {
    concurrency: 4,
    onError: (error, job) =>
      job && console.log(`invoice ${job.json().number}, attempt ${job.attempt}: ${error.message}`),
  });

  const { retried, deadLettered } = await untilEmailsRest();
  console.log(`emails: ${sent.size} sent, ${retried} retries, ${deadLettered} dead letter`);
  for await (const letter of weir.queues.deadLetters('emails')) {
    console.log(`dead letter: invoice ${letter.json().number}, after ${letter.attempts} attempts: ${letter.lastError}`);
  }

  // The fix is deployed, and the dead letter goes back to this queue alone.
  repairAddress = (address) => address.replace(' at ', '@');
  console.log(`redriven: ${await weir.queues.redrive('emails')}`);
  await untilEmailsRest();
  await worker.close();
  console.log(`emails: ${sent.size} sent`);
}

await Promise.all([ledger(), analytics(), emails()]);
console.log(`the ledger saw no retry and no redrive: its lag is ${(await weir.groups.describe('ledger')).lag}`);

await weir.close();
await broker?.stop();
