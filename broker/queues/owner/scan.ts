/** Moves a subscription's cursor over stored batches. */
import { recordCountOf } from '#protocol/batch-header';
import { Counter, Op } from '../core/deltas.ts';
import type { QueueMachine } from '../core/machine.ts';
import { type Span, isPlain } from './record-source.ts';
import type { Site } from './site.ts';

/** Decoding a record takes about as long as decompressing this much. */
const RECORD_WORK_BYTES = 512;

export interface ScanOptions {
  /** What is left of this turn, in bytes read or decompressed. The scan uses it up, and then ends with its batch. */
  turn: { workBytes: number };
  nowMs: number;
  /** Records that are due after this are parked. */
  parkAfterMs: number;
  /** An offset from here on that has no record was published to the subscription, and compacted away unseen. */
  lossOffset: number;
}

/** Scans from the cursor, which `span` covers, to the span's end, the stable offset or the end of the turn. */
export function scanSpan(machine: QueueMachine, site: Site, span: Span, options: ScanOptions): void {
  const { turn, nowMs, parkAfterMs, lossOffset } = options;
  const endOffset = Math.min(span.endOffset, site.stableOffset);
  let next = machine.ledger.cursor;
  const skipTo = (offset: number): void => {
    const lost = offset - Math.max(next, lossOffset);
    if (lost > 0) machine.emit([Op.count, Counter.lost, lost]);
  };
  for (const batch of span.batches) {
    if (batch.endOffset <= next) continue;
    if (batch.baseOffset >= endOffset) break;
    if (turn.workBytes <= 0) return;
    turn.workBytes -= batch.bytes.length;
    if (!site.committed.isCommittedData(batch.bytes)) {
      skipTo(batch.baseOffset);
    } else if (machine.admitsUnseen && isPlain(batch)) {
      skipTo(batch.baseOffset);
      machine.emit([Op.admit, Math.max(next, batch.baseOffset), batch.endOffset, 0]);
    } else {
      for (const record of site.source.recordsOf(span, batch)) {
        if (record.offset < next) continue;
        skipTo(record.offset);
        machine.scan(record, nowMs, parkAfterMs);
        next = record.offset + 1;
      }
      skipTo(batch.endOffset);
      turn.workBytes -= (batch.plain?.length ?? 0) + recordCountOf(batch.bytes) * RECORD_WORK_BYTES;
    }
    next = batch.endOffset;
    // So that damage in a later batch does not have this one counted twice.
    machine.endScan(next);
  }
  skipTo(endOffset);
  machine.endScan(endOffset);
  span.isSpent = true;
}
