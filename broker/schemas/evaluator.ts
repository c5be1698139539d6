/** All work on users' schemas and records is a job of plain data, so that another process can run it. */
import type { JobRunner } from './job-runner.ts';
import type { Source } from './types.ts';

export type RecordPart = 'key' | 'value';

/** A schema that a part of a record may have. Without `source`, it serves only if it is still compiled. */
export interface Offer {
  part: RecordPart;
  schemaId: number;
  digest: string;
  source?: Source;
}

/** The first record whose part names this schema. */
export interface Use {
  part: RecordPart;
  schemaId: number;
  recordIndex: number;
}

export type Job =
  | { kind: 'parse'; source: Source }
  | { kind: 'serialize'; source: Source }
  | { kind: 'compare'; reader: Source; writer: Source }
  | { kind: 'decode'; digest: string; source: Source; payload: Buffer }
  | { kind: 'check'; batch: Buffer; parts: RecordPart[]; offers: Offer[] };

export interface Results {
  parse: { text: string; exactDigest: string | undefined; normalDigest: string };
  serialize: string;
  compare: string[];
  decode: string;
  /** Null if every record is valid. Else all the schemas that the batch uses, of which some were not offered. */
  check: Use[] | null;
}

export type ResultOf<J extends Job> = Results[J['kind']];

export interface Evaluator {
  /** Lanes take turns. Rejects as `invalid` for a fault in the job's input, and else as `retriable`. */
  run<J extends Job>(lane: string, job: J): Promise<ResultOf<J>>;
}

export function sourcesOf(job: Job): Source[] {
  if (job.kind === 'check') return job.offers.flatMap(({ source }) => source ?? []);
  return job.kind === 'compare' ? [job.reader, job.writer] : [job.source];
}

export function faultCodeOf({ kind }: Job): string {
  return kind === 'check' || kind === 'decode' ? 'INVALID_RECORD' : 'INVALID_SCHEMA';
}

/** Runs jobs on the calling thread and without limits, so the simulator can use it. */
export class InlineEvaluator implements Evaluator {
  private runner: Promise<JobRunner> | undefined;

  async run<J extends Job>(_lane: string, job: J): Promise<ResultOf<J>> {
    const runner = await (this.runner ??= import('./job-runner.ts').then(({ JobRunner }) => new JobRunner()));
    await runner.prepare(job);
    return runner.run(job) as ResultOf<J>;
  }
}
