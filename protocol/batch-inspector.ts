/** Work on a batch that may need decompressing it, behind an interface so that production can move it off the loop. */
import { invalid } from '#runtime/errors';
import { MAX_PLAIN_BYTES } from './compression/payload.ts';
import { type TimeQuery, type TimedOffset, findByTime, unreadableBatch } from './find-by-time.ts';
import { type BatchRules, checkHeader, checkRecords, mendMaxTimestamp } from './validate-batch.ts';

export type { BatchRules, TimedOffset };

export interface BatchInspector {
  /**
   * Checks a producer's batch, and mends its max timestamp in place. Throws or rejects with an `invalid` error that has
   * Kafka's code. Returns a promise only for a batch that is large or compressed; those may settle in any order.
   */
  validate(batch: Buffer, rules: BatchRules): void | Promise<void>;
  /** The first record of a stored batch that is at or after both the time and the offset. */
  findByTime(batch: Buffer, timestamp: number, fromOffset?: number): Promise<TimedOffset | undefined>;
}

/** What is asked of a batch, in a form that can be sent to a thread. */
export type Inspection = { kind: 'check'; rules: BatchRules } | { kind: 'find'; query: TimeQuery };
export type Finding = number | TimedOffset | null;

/** Undefined if the batch decompresses to more than `maxPlainBytes`. At MAX_PLAIN_BYTES, that is an error. */
export function inspect(batch: Buffer, inspection: Inspection, maxPlainBytes: number): Finding | undefined {
  const finding =
    inspection.kind === 'check'
      ? checkRecords(batch, inspection.rules, maxPlainBytes)
      : findByTime(batch, inspection.query, maxPlainBytes);
  if (finding !== undefined || maxPlainBytes < MAX_PLAIN_BYTES) return finding;
  const problem = `decompresses to more than the limit of ${MAX_PLAIN_BYTES} bytes`;
  if (inspection.kind === 'find') throw unreadableBatch(`it ${problem}`);
  throw invalid('MESSAGE_TOO_LARGE', `the record batch ${problem}`);
}

/** An inspector, given where its inspections run. */
export abstract class Inspector implements BatchInspector {
  protected abstract run(batch: Buffer, inspection: Inspection): Finding | Promise<Finding>;

  validate(batch: Buffer, rules: BatchRules): void | Promise<void> {
    checkHeader(batch);
    const latest = this.run(batch, { kind: 'check', rules }) as number | Promise<number>;
    if (typeof latest === 'number') return mendMaxTimestamp(batch, latest);
    return latest.then((maxTimestamp) => mendMaxTimestamp(batch, maxTimestamp));
  }

  async findByTime(batch: Buffer, timestamp: number, fromOffset = 0): Promise<TimedOffset | undefined> {
    const found = await this.run(batch, { kind: 'find', query: { timestamp, fromOffset } });
    return (found as TimedOffset | null) ?? undefined;
  }
}

class InlineInspector extends Inspector {
  protected run(batch: Buffer, inspection: Inspection): Finding {
    return inspect(batch, inspection, MAX_PLAIN_BYTES) as Finding;
  }
}

/** Does everything on the calling thread, so the simulator can use it. */
export const inlineInspector: BatchInspector = new InlineInspector();
