/** Runs the Go program in load/, whose main.go defines jobs and results. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { buildGoProgram } from '../test/support/programs.ts';

export interface Job {
  kind:
    | 'create'
    | 'delete'
    | 'first-ack'
    | 'bulk'
    | 'small'
    | 'steady'
    | 'tail'
    | 'crowd'
    | 'sweep'
    | 'probe'
    | 'read'
    | 'put'
    | 'get';
  [setting: string]: unknown;
}

export interface LoadResult {
  seconds: number;
  cpuSeconds: number;
  records: number;
  bytes: number;
  contents: { records: number; bytes: number; sum: number };
  meanBatchBytes?: number;
  ackP50Ms?: number;
  ackP99Ms?: number;
  endToEndP99Ms?: number;
  longestWaitSeconds?: number;
}

/** Called as the timed part starts and ends. */
export interface Timing {
  started(): unknown;
  ended(): unknown;
}

export type Load = (job: Job, timing?: Timing) => Promise<LoadResult>;

/** Builds the program if its sources have changed. A load that is running ends when `signal` aborts. */
export async function buildLoad(signal: AbortSignal): Promise<Load> {
  const command = await buildGoProgram('bench-load', fileURLToPath(new URL('load', import.meta.url)));
  return async (job, timing) => {
    signal.throwIfAborted();
    const child = spawn(command, { signal });
    let complaint = '';
    const closed = once(child, 'close').catch((error) => [error.message]);
    child.stderr.setEncoding('utf8').on('data', (text) => (complaint += text));
    child.stdin.on('error', (error) => (complaint += error.message)).end(JSON.stringify(job));
    let result: LoadResult;
    try {
      for await (const line of createInterface({ input: child.stdout })) {
        if (line === 'start') {
          await timing?.started();
        } else {
          await timing?.ended();
          result = JSON.parse(line);
        }
      }
    } catch (error) {
      child.kill();
      throw error;
    }
    const [status] = await closed;
    if (status !== 0) throw new Error(`the ${job.kind} load failed (${status}): ${complaint.trim()}`);
    return result;
  };
}
