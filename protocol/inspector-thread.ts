/** The worker thread of a ThreadedInspector. It answers each job in turn. */
import { parentPort } from 'node:worker_threads';
import { type ErrorKind, WeirError, kindOf, messageOf } from '#runtime/errors';
import { type Finding, type Inspection, inspect } from './batch-inspector.ts';

export interface ThreadJob {
  batch: ArrayBuffer;
  inspection: Inspection;
  maxPlainBytes: number;
}

export type ThreadReply =
  { finding: Finding | undefined } | { error: { kind: ErrorKind; code: string | undefined; message: string } };

function reply({ batch, inspection, maxPlainBytes }: ThreadJob): ThreadReply {
  try {
    return { finding: inspect(Buffer.from(batch), inspection, maxPlainBytes) };
  } catch (error) {
    const code = error instanceof WeirError ? error.code : undefined;
    return { error: { kind: kindOf(error), code, message: messageOf(error) } };
  }
}

parentPort?.on('message', (job: ThreadJob) => parentPort?.postMessage(reply(job)));
