/** What clients were told, and the judge that holds a topic's contents against it. It shares no code with Weir. */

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
  /** In the order in which they were begun. A writer begins one only when its last is acknowledged. */
  sends: Send[];
  /** What a reader at the tail was shown, by partition. */
  shown: StoredRecord[][];
}

/** Faults that no loss excuses: a gap, a foreign or doubled record, a writer out of order, a batch in part. */
function orderFaults({ sends }: History, log: StoredRecord[], partition: number): string[] {
  /** Each writer's sends that are still to be found, with the next one last. */
  const unmatched: Send[][] = [];
  for (const send of sends.toReversed()) if (send.partition === partition) (unmatched[send.writer] ??= []).push(send);
  for (let at = 0; at < log.length;) {
    const queue = unmatched.find((queue) => queue?.length > 0 && queue.at(-1).ids[0] === log[at].id);
    if (!queue)
      return [`partition ${partition} has ${log[at].id ?? 'a damaged record'} out of turn at offset ${log[at].offset}`];
    for (const id of queue.pop().ids) {
      if (log[at]?.id !== id)
        return [`partition ${partition} has ${log[at]?.id ?? 'nothing sound'} in place of ${id} at offset ${at}`];
      if (log[at].offset !== at) return [`partition ${partition} jumps to offset ${log[at].offset} at ${at}`];
      at++;
    }
  }
  return [];
}

/** Faults in `logs`, the records of each partition from offset 0. `lostFrom` excuses each partition's tail. */
export function judge(history: History, logs: StoredRecord[][], lostFrom: number[] = []): string[] {
  const faults = logs.flatMap((log, partition) => orderFaults(history, log, partition));
  const check = (how: string, partition: number, { offset, id }: StoredRecord) => {
    if (offset >= lostFrom[partition] || (id !== undefined && logs[partition][offset]?.id === id)) return;
    const found = logs[partition][offset]?.id ?? 'nothing sound';
    faults.push(`${id} was ${how} at offset ${offset} of partition ${partition}, which holds ${found}`);
  };
  for (const { partition, ids, baseOffset } of history.sends) {
    if (baseOffset !== undefined)
      ids.forEach((id, index) => check('acknowledged', partition, { offset: baseOffset + index, id }));
  }
  history.shown.forEach((records, partition) => records.forEach((record) => check('shown', partition, record)));
  return faults;
}
