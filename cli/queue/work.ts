/** `weir queue work`: a command for each job. No shell is involved, so a job's bytes are never read as code. */
import { isUtf8 } from 'node:buffer';
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, statSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { type Client, type Job, RejectJob } from '#client/index';
import { messageOf } from '#runtime/errors';
import { nodeClock } from '#runtime/node/clock';
import { KiB } from '#runtime/sizes';
import { findOnPath, lastLines } from '../programs/install.ts';
import { withClient } from '../remote/client.ts';
import type { RemoteOptions } from '../remote/options.ts';
import { counted, printable, printResult } from '../remote/output.ts';
import { formatDuration } from '../remote/values.ts';
import { refusal } from '../settings/values.ts';
import { onStopSignal } from '../stop-signal.ts';

export interface WorkOptions extends RemoteOptions {
  concurrency: number;
  /** In milliseconds. */
  timeout?: number;
  rejectStatus?: number;
  untilEmpty?: boolean;
}

const MAX_CONCURRENCY = 1000;
/** Systems bound the size of a variable. A longer key or set of headers is left out. */
const MAX_VARIABLE_BYTES = 32 * KiB;
const KEPT_ERROR_CHARS = 800;
/** A command's own children may keep its standard error open for ever. */
const LAST_OUTPUT_MS = 200;
const EMPTY_POLL_MS = 100;

/** A mistyped command would otherwise use up the attempts of every job. */
function checkRunnable(command: string): void {
  try {
    if (!command.includes('/')) {
      if (!findOnPath(command)) throw new Error('it is not on PATH; for a shell line, use -- sh -c LINE');
    } else {
      accessSync(command, constants.X_OK);
      if (!statSync(command).isFile()) throw new Error('it is not a file');
    }
  } catch (error) {
    throw refusal(`cannot run ${JSON.stringify(command)}: ${messageOf(error)}`);
  }
}

function environmentOf(job: Job): NodeJS.ProcessEnv {
  const asText = (bytes: Buffer | null): string | undefined =>
    bytes && bytes.length <= MAX_VARIABLE_BYTES && isUtf8(bytes) && !bytes.includes(0) ? bytes.toString() : undefined;
  const headers = Object.fromEntries(job.headers.map(({ key, value }) => [key, value?.toString() ?? null]));
  return {
    ...process.env,
    WEIR_JOB_ID: job.id,
    WEIR_JOB_ATTEMPT: `${job.attempt}`,
    WEIR_JOB_TOPIC: job.topic,
    WEIR_JOB_KEY: asText(job.key),
    WEIR_JOB_HEADERS: asText(Buffer.from(JSON.stringify(headers))),
  };
}

function killGroup({ pid }: ChildProcess): void {
  try {
    if (pid !== undefined) process.kill(-pid, 'SIGKILL');
  } catch {
    // It has ended already.
  }
}

async function runCommand(job: Job, command: string[], options: WorkOptions, alive: Set<ChildProcess>): Promise<void> {
  // Its own process group: Ctrl-C must let it finish, and a time-out must end its children too.
  const child = spawn(command[0]!, command.slice(1), {
    env: environmentOf(job),
    stdio: ['pipe', 'inherit', 'pipe'],
    detached: true,
  });
  const exited = once(child, 'exit') as Promise<[number | null, string | null]>;
  let [complaint, killedFor] = ['', ''];
  const kill = (why: string): void => {
    killedFor = why;
    killGroup(child);
  };
  const { timeout: timeoutMs } = options;
  const timer = timeoutMs ? nodeClock.after(timeoutMs, () => kill(`ran for ${formatDuration(timeoutMs)}`)) : undefined;
  const onAbort = (): void => kill(messageOf(job.signal.reason));
  job.signal.addEventListener('abort', onAbort);
  alive.add(child);
  try {
    // A command need not read its input.
    child.stdin?.on('error', () => undefined).end(job.value ?? '');
    child.stderr?.on('data', (bytes: Buffer) => {
      process.stderr.write(bytes);
      complaint = (complaint + bytes.toString()).slice(-KEPT_ERROR_CHARS);
    });
    const [status, signal] = await exited;
    if (status === 0) return;
    if (!child.stderr.closed) await Promise.race([once(child.stderr, 'close'), delay(LAST_OUTPUT_MS)]);
    const ending = killedFor ? `killed: ${killedFor}` : signal ? `ended by ${signal}` : `exit status ${status}`;
    const message = complaint.trim() ? `${ending}: ${lastLines(complaint)}` : ending;
    throw status === options.rejectStatus ? new RejectJob(message) : new Error(message);
  } finally {
    timer?.cancel();
    job.signal.removeEventListener('abort', onAbort);
    alive.delete(child);
  }
}

async function untilEmpty(weir: Client, name: string, signal: AbortSignal): Promise<void> {
  for (; !signal.aborted; await delay(EMPTY_POLL_MS)) {
    const { ready, inFlight, delayed } = await weir.queues.stats(name);
    if (ready + inFlight + delayed === 0) return;
  }
}

export function work(name: string, command: string[], options: WorkOptions): Promise<void> {
  checkRunnable(command[0]!);
  if (options.concurrency > MAX_CONCURRENCY) throw refusal(`--concurrency may be at most ${MAX_CONCURRENCY}`);
  const alive = new Set<ChildProcess>();
  process.once('exit', () => alive.forEach(killGroup));
  const say = (line: string): void => void process.stderr.write(`${printable(line)}\n`);
  return withClient(options, async (weir) => {
    const counts = { acked: 0, failed: 0 };
    const worker = weir.worker(name, (job) => runCommand(job, command, options, alive), {
      concurrency: options.concurrency,
      maxPrefetch: 0,
      onAcked: () => counts.acked++,
      onError(error, job) {
        if (job) counts.failed++;
        say(job ? `Job ${job.id}, attempt ${job.attempt}: ${messageOf(error)}` : `Trying again: ${messageOf(error)}`);
      },
    });
    const stopping = new AbortController();
    const stop = (): void => void worker.close({ timeoutMs: Infinity });
    onStopSignal('stopped at once; the jobs that were running come back when their leases end', () => {
      if (alive.size > 0) say(`Waiting for ${counted(alive.size, 'job')}. Signal again to stop at once.`);
      stop();
    });
    await Promise.all([
      worker.done.finally(() => stopping.abort()),
      options.untilEmpty && untilEmpty(weir, name, stopping.signal).then(stop),
    ]);
    // Standard output belongs to the commands, unless JSON was asked for.
    if (options.json) printResult(options, counts, () => []);
    else say(`Acked ${counted(counts.acked, 'job')}; ${counted(counts.failed, 'attempt')} failed.`);
  });
}
