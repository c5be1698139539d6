// A worker to be killed. It writes each event before it goes on, so that its output is true whenever it dies.
import { writeSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { connect } from 'weir';

const [servers, subscription] = process.argv.slice(2);

function tell(event, job) {
  for (;;) {
    try {
      return writeSync(1, `${event} ${job.text()} ${job.attempt} ${job.id}\n`);
    } catch (error) {
      if (error.code !== 'EAGAIN') throw error;
    }
  }
}

async function handle(job) {
  tell('started', job);
  await delay(job.offset % 40);
  tell('finished', job);
}

const weir = connect(servers, { timeoutMs: 120_000 });
weir.worker(subscription, handle, { concurrency: 16, onAcked: (job) => tell('confirmed', job) });
process.once('SIGTERM', () => weir.close());
