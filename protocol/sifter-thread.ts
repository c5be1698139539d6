/** The worker thread of a ThreadedSifter. It answers each job in turn. */
import { parentPort } from 'node:worker_threads';
import { type ErrorKind, kindOf, messageOf } from '#runtime/errors';
import type { Sieve } from './sieve.ts';
import { SIFTINGS, type SiftingName } from './sifter.ts';

export interface SifterJob {
  name: SiftingName;
  batches: ArrayBuffer;
  sieve: Sieve;
}

export type SifterReply = { result: unknown } | { error: { kind: ErrorKind; message: string } };

function reply({ name, batches, sieve }: SifterJob): SifterReply {
  try {
    return { result: SIFTINGS[name](Buffer.from(batches), sieve as never) };
  } catch (error) {
    return { error: { kind: kindOf(error), message: messageOf(error) } };
  }
}

parentPort?.on('message', (job: SifterJob) => parentPort?.postMessage(reply(job)));
