import type { SubscriptionSettings } from '#metadata/rows';
import { MAX_PRIORITY } from '#protocol/queue-headers';
import { OffsetSet } from './offset-set.ts';

/** Records that may be delivered now, by priority. Within a priority they go out by offset. */
export class Lanes {
  size = 0;
  /** Sparse: most subscriptions only ever see priority 0. */
  private readonly lanes: (OffsetSet | undefined)[] = [];
  /** Stride scheduling: the lane that is least far along goes next, and a delivery moves it by one over its weight. */
  private readonly passes: number[] = [];
  private pass = 0;

  get sizeBytes(): number {
    let sizeBytes = 0;
    for (const lane of this.lanes) sizeBytes += lane?.sizeBytes ?? 0;
    return sizeBytes;
  }

  /** The highest priority that has a record, or -1. */
  get topPriority(): number {
    return this.lanes.findLastIndex((lane) => lane !== undefined && lane.size > 0);
  }

  /** The lanes that are not empty, highest first. */
  filled(): { priority: number; offsets: OffsetSet }[] {
    return this.lanes.flatMap((offsets, priority) => (offsets?.size ? { priority, offsets } : [])).reverse();
  }

  /** -1 if the record is in no lane. */
  priorityOf(offset: number): number {
    const { lanes } = this;
    for (let priority = 0; priority < lanes.length; priority++) if (lanes[priority]?.has(offset)) return priority;
    return -1;
  }

  /** The one priority that all of these offsets have, or -1. */
  priorityOfRun(start: number, end: number): number {
    const priority = this.priorityOf(start);
    return priority >= 0 && this.lanes[priority]!.hasAll(start, end) ? priority : -1;
  }

  add(priority: number, start: number, end = start + 1): void {
    const lane = (this.lanes[priority] ??= new OffsetSet());
    // A lane earns nothing while it is empty.
    if (lane.size === 0) this.passes[priority] = Math.max(this.passes[priority] ?? 0, this.pass + strideOf(priority));
    this.size -= lane.size;
    lane.add(start, end);
    this.size += lane.size;
  }

  remove(priority: number, start: number, end = start + 1): void {
    const lane = this.lanes[priority]!;
    this.size -= lane.size;
    lane.remove(start, end);
    this.size += lane.size;
  }

  /** Counts deliveries against their priority's share. */
  charge(priority: number, order: SubscriptionSettings['priorities'], count = 1): void {
    if (order === 'strict') return;
    this.pass = (this.passes[priority] ?? this.pass) + (count - 1) * strideOf(priority);
    this.passes[priority] = this.pass + strideOf(priority);
  }

  /** The next records to deliver, in order. It changes nothing. */
  peek(limit: number, order: SubscriptionSettings['priorities']): number[] {
    const filled = this.filled();
    if (order === 'strict' || filled.length === 1) {
      return filled.reduce<number[]>((all, { offsets }) => all.concat(offsets.list(0, limit - all.length)), []);
    }
    const heads = filled.map((lane) => ({ ...lane, next: lane.offsets.first, pass: this.passes[lane.priority]! }));
    const picked: number[] = [];
    while (picked.length < limit && heads.length > 0) {
      const head = heads.reduce((best, other) => (other.pass < best.pass ? other : best));
      picked.push(head.next);
      head.pass += strideOf(head.priority);
      head.next = head.offsets.next(head.next + 1);
      if (head.next === Infinity) heads.splice(heads.indexOf(head), 1);
    }
    return picked;
  }
}

function strideOf(priority: number): number {
  return 1 << (MAX_PRIORITY - priority);
}
