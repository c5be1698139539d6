/** What clients were told, and the judge that holds a topic's contents against it. It shares no code with the broker. */

/** A record as read back. `id` is undefined if its key or value is not what any writer sent. */
export interface StoredRecord {
  offset: number;
  id: string | undefined;
}

/** One send: consecutive records of one writer, for one partition. */
export interface Send {
  writer: number;
  partition: number;
  ids: string[];
  /** Set once it is acknowledged. Until then the records may or may not be stored. */
  baseOffset?: number;
}

export interface History {
  /** In the order in which they were begun. A writer gives up none and then goes on with a later one. */
  sends: Send[];
  /** What a reader at the tail was shown, by partition. */
  shown: StoredRecord[][];
}

/** Faults that no loss excuses: a gap, a foreign or doubled record, a writer out of order, a batch in part. */
function orderFaults({ sends }: History, log: StoredRecord[], partition: number): string[] {
  /** Each writer's sends that are still to be found, with the next one last. */
  const unmatched: (Send[] | undefined)[] = [];
  for (const send of sends.toReversed()) if (send.partition === partition) (unmatched[send.writer] ??= []).push(send);
  for (let at = 0; at < log.length;) {
    const first = log[at]!;
    const queue = unmatched.find((queue) => first.id !== undefined && queue?.at(-1)?.ids[0] === first.id);
    if (!queue)
      return [`partition ${partition} has ${first.id ?? 'a damaged record'} out of turn at offset ${first.offset}`];
    for (const id of queue.pop()!.ids) {
      const record = log[at];
      if (record?.id !== id)
        return [`partition ${partition} has ${record?.id ?? 'nothing sound'} in place of ${id} at offset ${at}`];
      if (record.offset !== at) return [`partition ${partition} jumps to offset ${record.offset} at ${at}`];
      at++;
    }
  }
  return [];
}

/** Faults in `logs`, the records of each partition from offset 0. `lostFrom` excuses each partition's tail. */
export function faultsByKind(
  history: History,
  logs: StoredRecord[][],
  lostFrom: number[] = [],
): Record<'order' | 'acknowledged' | 'shown', string[]> {
  const order = logs.flatMap((log, partition) => orderFaults(history, log, partition));
  const faults = { order, acknowledged: [] as string[], shown: [] as string[] };
  const check = (how: 'acknowledged' | 'shown', partition: number, { offset, id }: StoredRecord): void => {
    const stored = logs[partition]![offset]?.id;
    if (offset >= (lostFrom[partition] ?? Infinity) || (id !== undefined && stored === id)) return;
    faults[how].push(
      `${id} was ${how} at offset ${offset} of partition ${partition}, which holds ${stored ?? 'nothing sound'}`,
    );
  };
  for (const { partition, ids, baseOffset } of history.sends) {
    if (baseOffset !== undefined)
      ids.forEach((id, index) => check('acknowledged', partition, { offset: baseOffset + index, id }));
  }
  history.shown.forEach((records, partition) => records.forEach((record) => check('shown', partition, record)));
  return faults;
}

export function judge(history: History, logs: StoredRecord[][], lostFrom: number[] = []): string[] {
  return Object.values(faultsByKind(history, logs, lostFrom)).flat();
}
