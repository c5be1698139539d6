/** Worker processes on a key_shared queue meet a mass restart, a poison record and a hot key. */
import { counted } from '#cli/remote/output';
import { formatSize } from '#cli/remote/values';
import type { QueueStats } from '#client/index';
import { messageOf } from '#runtime/errors';
import type { Drill } from '../drill.ts';
import { Helper } from '../helper.ts';
import { shapeOf } from '../load/load.ts';
import type { LoadOptions } from '../load/options.ts';
import { Payloads } from '../load/payload.ts';
import { percentile, plot, type Span, Timetable } from '../load/timetable.ts';
import { formatNumber } from '../result.ts';
import { Ledger } from './ledger.ts';
import type { Answer, Call, WorkerPlan } from './worker.ts';

const KEYS = 200;
const CONCURRENCY = 32;
const WORK_MS = 5;
const MAX_ATTEMPTS = 5;
const LONGEST_P99_MS = 1000;

const backlogOf = ({ ready, unscanned, inFlight, delayed }: QueueStats): number =>
  ready + unscanned + inFlight + delayed;

export async function run(drill: Drill<LoadOptions>): Promise<void> {
  const { report, quick } = drill;
  const [processes, hotJobs, leaseMs] = quick ? [2, 8, 2000] : [4, 1000, 5000];
  const phaseMs = drill.options.duration ?? (quick ? 400 : 10_000);
  const { rate, partitions, sizeBytes } = shapeOf(drill, { rate: quick ? 40 : 500, plannedMs: 4 * phaseMs + 30_000 });
  const target = await drill.target({ brokers: quick ? 2 : 3 });
  const weir = drill.connect(target);
  const { client } = await drill.clientPlan(target);
  const deadLetterTopic = await drill.createTopic(weir, 'dead', {});
  const topic = await drill.createTopic(weir, 'jobs', { partitions });
  const settings = { mode: 'key_shared', leaseMs, maxAttempts: MAX_ATTEMPTS, backoffMs: 50, deadLetterTopic } as const;
  const { name: subscription } = await weir.queues.create(drill.nameFor('queue'), { topic, ...settings });
  report.describe(
    'Load',
    `${counted(rate, 'job')} of ${formatSize(sizeBytes)} a second over ${KEYS} keys, to ${counted(partitions, 'partition')}`,
  );
  report.describe(
    'Workers',
    `${processes} processes with ${CONCURRENCY} jobs at once, and leases of ${leaseMs / 1000} s`,
  );

  const ledger = new Ledger(MAX_ATTEMPTS);
  const failures: string[] = [];
  const fail = (error: unknown): unknown => failures.push(messageOf(error));
  const { value } = new Payloads(sizeBytes).record(0, 0);
  const publish = (key: string, kind?: 'poison'): number => {
    const sequence = ledger.add(key, kind);
    weir.publish(topic, { key, value, headers: { sequence: String(sequence) } }).catch(fail);
    return sequence;
  };
  /** For the steady jobs: their places in the timetable, by sequence number. */
  const places = new Map<number, number>();
  /** Jobs whose work goes on for as long as this says so. */
  let isStuck: (sequence: number) => boolean = () => false;
  /** No job has this number until the poison is published. */
  let poison = -1;

  function startWorker(index: number): Helper<Answer, Call> {
    const at = index % target.servers.length;
    const servers = [...target.servers.slice(at), ...target.servers.slice(0, at)];
    const plan: WorkerPlan = { servers, client, subscription, concurrency: CONCURRENCY };
    let isAlive = true;
    const work = (call: Call): void => {
      const { ticket, sequence, attempt } = call;
      if (!isAlive) return;
      if (isStuck(sequence)) return void setTimeout(work, 20, call);
      if (sequence === poison) ledger.failed(sequence, attempt);
      else ledger.finished(sequence);
      if (places.has(sequence)) timetable.note('delivery', places.get(sequence)!);
      worker.tell({ ticket, outcome: sequence === poison ? 'throw' : 'done' });
    };
    const worker = new Helper<Answer, Call>(drill, 'worker', plan, (call) => {
      if (call.kind === 'acked') return ledger.acked(call.sequence, call.attempt);
      ledger.began(call.sequence, call.attempt);
      setTimeout(work, WORK_MS, call);
    });
    void worker.exited.catch(fail).finally(() => (isAlive = false));
    return worker;
  }
  const startWorkers = (): Helper<Answer, Call>[] =>
    Array.from({ length: processes }, (_, index) => startWorker(index));
  const workers = startWorkers();
  await drill.until(
    'the workers to connect',
    async () => (await weir.queues.stats(subscription)).workers === processes,
  );

  const startMs = report.nowMs();
  const timetable = new Timetable(report, startMs, rate);
  let isPublishing = true;
  const publishing = (async () => {
    while (isPublishing) {
      for (let due = await timetable.due(places.size); due > 0; due--)
        places.set(publish(`key-${places.size % KEYS}`), places.size);
    }
  })();
  const p99 = (span: Span): number => percentile(timetable.during('delivery', span), 0.99);
  const addBacklog = report.series('Backlog', 'unfinished', 'jobs');
  drill.every(250, async () => addBacklog(backlogOf(await weir.queues.stats(subscription))));
  drill.every(
    5000,
    () => ledger.done > 0 && report.step(`${formatNumber(ledger.done)} of ${counted(ledger.size, 'job')} done`),
  );
  drill.defer(() => {
    isPublishing = false;
    plot(
      report.series('From publish to done, p99', 'ordinary keys', 'ms'),
      { fromMs: startMs, toMs: report.nowMs() },
      p99,
    );
  });
  /** Lasts a phase, and until a job of each ordinary key that was published after it is done. */
  async function phase(): Promise<Span> {
    const fromMs = report.nowMs();
    await drill.sleep(phaseMs);
    const [span, first] = [{ fromMs, toMs: report.nowMs() }, places.size];
    const isDone = (at: number): boolean => timetable.latenciesMs.delivery[first + at] !== undefined;
    await drill.until('jobs to be done', () => Array.from({ length: quick ? 10 : KEYS }).every((_, at) => isDone(at)));
    return span;
  }
  const calm = await phase();

  const doomed = publish('doomed');
  isStuck = (sequence) => sequence >= doomed;
  await drill.until('a worker to hold a job', () => ledger.deliveriesOf(doomed) > 0);
  const killedAtMs = report.nowMs();
  const restarted = report.fault('Every worker is killed in the middle of its jobs, and new ones start');
  await Promise.all(workers.map((worker) => worker.kill()));
  isStuck = () => false;
  startWorkers();
  const behindDoomed = publish('doomed');
  await drill.until('the job behind one that was held', () => ledger.isDone(behindDoomed));
  restarted();
  report.figure('recovery', 'From the kill until a held key goes on', (report.nowMs() - killedAtMs) / 1000, 's');
  await phase();

  const buried = report.fault('A poison record fails every attempt');
  poison = publish('poisoned', 'poison');
  const behindPoison = publish('poisoned');
  await drill.until('the job behind the poison', () => ledger.isDone(behindPoison));
  buried();

  const cooled = report.fault(`One key gets ${hotJobs} jobs at once, and its first job hangs`);
  const hot = Array.from({ length: hotJobs }, () => publish('hot'));
  isStuck = (sequence) => sequence === hot[0];
  const doneBefore = ledger.done;
  const hanging = await phase();
  const passed = ledger.done - doneBefore;
  report.check(
    'A stuck hot key holds up no other',
    passed > 0 && !hot.some((sequence) => ledger.isDone(sequence)),
    `${counted(passed, 'other job')} done while its ${hotJobs} waited`,
  );
  isStuck = () => false;
  await drill.until('the hot key to drain', () => ledger.isDone(hot.at(-1)!));
  cooled();

  isPublishing = false;
  await publishing;
  const stored = async (): Promise<number> =>
    (await weir.topics.offsets(topic)).reduce((sum, { offset }) => sum + offset, 0);
  await drill.until(
    'the queue to empty',
    async () =>
      (failures.length > 0 || (await stored()) >= ledger.size) &&
      backlogOf(await weir.queues.stats(subscription)) === 0,
  );
  const letters: string[] = [];
  for await (const letter of weir.queues.deadLetters(subscription))
    letters.push(`job ${letter.header('sequence')} after ${letter.attempts} attempts`);

  report.checkNone(
    'Every job is done',
    ledger.undone(),
    `${formatNumber(ledger.done)}, with ${counted(ledger.repeats, 'repeat')} after lost leases`,
  );
  report.checkNone('Each key keeps its order', ledger.overtakings, 'no job began before the one ahead of it was done');
  report.checkNone('No job comes again after its ack', ledger.revived(), 'none did');
  report.check(
    'The poison, and nothing else, becomes a dead letter',
    letters.join() === `job ${poison} after ${MAX_ATTEMPTS} attempts`,
    letters.slice(0, 3).join('; ') || 'there is none',
  );
  report.checkNone('Clients ride it out', failures, 'no error that a retry does not mend');
  report.checkSpeed(
    `Other keys' p99 stays under ${LONGEST_P99_MS} ms beside the hot one`,
    p99(hanging) <= LONGEST_P99_MS,
    `${formatNumber(p99(hanging))} ms`,
  );
  report.figure('jobs', 'Jobs checked', ledger.size);
  report.figure('p99Before', 'Publish to done, p99', p99(calm), 'ms');
  report.figure('p99Hot', 'The same beside a hot key', p99(hanging), 'ms');
}
