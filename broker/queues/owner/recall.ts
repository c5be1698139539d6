/** Decides when a queue parks scheduled records, and reads them back from the log as their time nears. */
import { isWritable } from '#broker/formats';
import { PARKING_VERSION } from '../core/entries.ts';
import type { Recalled } from '../core/machine.ts';
import { PAGE_OFFSETS, type Page, nextIn } from '../core/parked.ts';
import { deliverAtMsOf, priorityOf } from '../core/traits.ts';
import { LEASES_PAST_BUDGET } from '../limits.ts';
import type { PartitionQueue } from './partition-queue.ts';
import { LONE_READ_BYTES, RUN_READ_BYTES, type Span, covers } from './record-source.ts';

/** Records that are due within this are worth a row. */
const NEAR_MS = 60_000;
/** Shares of the broker's budget: past these, distant records are parked, and near ones too. */
const ROOM_FOR_DISTANT = 1 / 8;
const ROOM_FOR_NEAR = 1 / 4;
/** The share that one reading of every page may fill. */
const ROOM_FOR_RECALLED = 1 / 4;
const ROW_BYTES = 55;
/** A reading takes at least this many of a page's records, which bounds how often the page is read. */
const LEAST_RECALLED = 64;
const PAGES_AT_ONCE = 4;

export class Recall {
  private readonly reading = new Set<Page>();

  constructor(private readonly queue: PartitionQueue) {}

  get isBusy(): boolean {
    return this.reading.size > 0;
  }

  /** The scan parks the records that are due after this. */
  parkAfterMs(nowMs: number): number {
    const { usedShare } = this;
    const { view } = this.queue.site.services.context.metadata;
    if (usedShare < ROOM_FOR_DISTANT || !isWritable(view, 'subscription', PARKING_VERSION)) return Infinity;
    return usedShare < ROOM_FOR_NEAR ? nowMs + NEAR_MS : nowMs;
  }

  /** Starts to read the pages whose turn has come. */
  start(nowMs: number): void {
    const { queue, reading } = this;
    const { parked, ready } = queue.ledger.backlog;
    if (parked.size === 0 || queue.trouble || (queue.isOverBudget && ready.size >= LEASES_PAST_BUDGET)) return;
    const untilMs = this.usedShare < ROOM_FOR_NEAR ? nowMs + NEAR_MS : nowMs;
    while (reading.size < PAGES_AT_ONCE && parked.firstDueAtMs <= untilMs) {
      const page = parked.earliest(reading);
      if (!page || page.dueAtMs > untilMs) return;
      reading.add(page);
      queue.beside(this.read(page), () => reading.delete(page));
    }
  }

  private get usedShare(): number {
    const { memory, context } = this.queue.site.services;
    return memory.usedBytes / context.tuning.queueMemoryBytes;
  }

  /** The scan may add to the page meanwhile, so the last look at it and the change share a turn. */
  private async read(page: Page): Promise<void> {
    const { queue } = this;
    const { source, services } = queue.site;
    const { backlog } = queue.ledger;
    const found: Recalled[] = [];
    let span: Span | undefined;
    for (let offset = nextIn(page, 0); offset < Infinity; offset = nextIn(page, offset + 1)) {
      while (!span || !covers(span, offset)) {
        span = await source.spanAt(offset, 16 * page.count >= PAGE_OFFSETS ? RUN_READ_BYTES : LONE_READ_BYTES);
        if (queue.closed || queue.ledger.backlog !== backlog) return;
      }
      // One that has left the log is counted as lost when its turn comes, which is now.
      const record = source.recordIn(span, offset);
      found.push({ offset, priority: record ? priorityOf(record) : 0, dueAtMs: record ? deliverAtMsOf(record) : 0 });
    }
    const { memory, context } = services;
    const share = (ROOM_FOR_RECALLED * context.tuning.queueMemoryBytes) / ROW_BYTES / (memory.parkedRecords || 1);
    const nowMs = queue.nowMs();
    let rows = Math.max(LEAST_RECALLED, Math.ceil(share * page.count));
    // Or one short delay in each page would bring all its distant neighbours into memory, and stop the scan.
    if (this.usedShare >= ROOM_FOR_NEAR + ROOM_FOR_RECALLED) {
      rows = Math.min(rows, found.filter(({ dueAtMs }) => dueAtMs > nowMs && dueAtMs <= nowMs + NEAR_MS).length);
    }
    if (!queue.site.isHeldBack) queue.machine.recall(found, rows, nowMs);
  }
}
