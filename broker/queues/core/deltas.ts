/** The stored changes to a subscription's state in one partition. Ranges are `[start, end)`. */

/** These numbers are stored. */
export const Op = {
  restart: 0,
  cursor: 1,
  count: 2,
  admit: 3,
  track: 4,
  lease: 5,
  renew: 6,
  finish: 7,
  release: 8,
  retry: 9,
  condemn: 10,
  dropBelow: 11,
  remember: 12,
  forget: 13,
  carry: 14,
  addLetters: 15,
  removeLetters: 16,
  serials: 17,
  ended: 18,
  row: 19,
  park: 20,
  postpone: 21,
  page: 22,
} as const;
type Op = typeof Op;

/** The counts that are kept. Their order is stored. */
export const COUNTERS = ['delivered', 'acked', 'retried', 'deadLettered', 'expired', 'duplicates', 'lost'] as const;
export const Counter = Object.fromEntries(COUNTERS.map((name, index) => [name, index])) as Record<
  (typeof COUNTERS)[number],
  number
>;

export type Delta =
  /** Forgets all but the counts and the dead letters. */
  | [op: Op['restart'], generation: number, cursor: number]
  | [op: Op['cursor'], cursor: number]
  | [op: Op['count'], counter: number, amount: number]
  /** Records that are ready and need no row. */
  | [op: Op['admit'], start: number, end: number, priority: number]
  | [op: Op['track'], offset: number, priority: number, dueAtMs: number, key: number, marks: number]
  /** Each record takes the next serial. */
  | [op: Op['lease'], start: number, end: number, untilMs: number]
  | [op: Op['renew'], offset: number, untilMs: number]
  | [op: Op['finish'], start: number, end: number, counter: number]
  | [op: Op['release'], offset: number]
  /** If the record is leased, `marks` says whether that lease lapsed. So it does for `condemn`. */
  | [op: Op['retry'], offset: number, dueAtMs: number, marks: number]
  | [op: Op['condemn'], offset: number, marks: number, error: string]
  /** The log no longer holds what lies below. */
  | [op: Op['dropBelow'], offset: number]
  | [op: Op['remember'], digest: string, atMs: number]
  | [op: Op['forget'], beforeMs: number]
  /** An unfinished record, as a batch of one, which the log need not keep any more. */
  | [op: Op['carry'], offset: number, batch: Buffer]
  /** Offsets in a partition of a dead-letter topic. */
  | [op: Op['addLetters'], start: number, end: number, shardId: number]
  | [op: Op['removeLetters'], start: number, end: number, shardId: number]
  | [op: Op['serials'], nextSerial: number, floor: number]
  /** Scheduled records without a row, none due before `dueAtMs`. An `admit` or a `track` takes one back. */
  | [op: Op['park'], start: number, end: number, dueAtMs: number]
  /** No record that is still parked in the page is due before `dueAtMs`. */
  | [op: Op['postpone'], pageStart: number, dueAtMs: number]
  // Only in checkpoints:
  | [op: Op['page'], pageStart: number, dueAtMs: number, bits: Uint8Array]
  | [op: Op['ended'], start: number, end: number, how: 'returned' | 'lapsed']
  | RowDelta;

export type RowDelta = [
  op: Op['row'],
  offset: number,
  state: number,
  priority: number,
  marks: number,
  attempts: number,
  timeMs: number,
  serial: number,
  key: number,
  nextInKey: number,
  error: string,
];

const RANGE_OPS = new Set<number>([Op.admit, Op.lease, Op.finish, Op.addLetters, Op.removeLetters, Op.park]);

/** Makes `last` say what `next` does as well, if one delta can. */
export function extend(last: Delta, next: Delta): boolean {
  if (last[0] === Op.count && next[0] === Op.count && last[1] === next[1]) {
    last[2] += next[2];
    return true;
  }
  if (last[0] !== next[0] || !RANGE_OPS.has(last[0]) || last[2] !== next[1] || last[3] !== next[3]) return false;
  last[2] = next[2];
  return true;
}
