import type { Cursor } from '../log/entry.ts';
import { decodeEnvelope, encodeEnvelope } from '../log/envelope.ts';
import type { LogState } from '../log/log-state.ts';
import type { Etcd } from './types.ts';

/** It sorts after every entry, so one range read gives the entries and the head as of one moment. */
export const HEAD_KEY = 'log/head';
export const AFTER_HEAD_KEY = `${HEAD_KEY}\0`;

/** Where the log ends; or, while a lone broker's log is on its way here, the claim that *moved to etcd* will name. */
export type Head =
  { clusterId: string; cursor: Cursor; claim?: never } | { clusterId: string; claim: string; cursor?: never };

/** Heads are compared as bytes, so the order of the fields is part of the format. */
export function encodeHead({ clusterId, cursor, claim }: Head): Buffer {
  const end = cursor && { generation: cursor.generation, index: cursor.index, entryId: cursor.entryId };
  return encodeEnvelope('head', { clusterId, cursor: end, claim });
}

export function decodeHead(bytes: Buffer, etcd: Etcd): Head {
  return decodeEnvelope<Head>('head', bytes, `${HEAD_KEY} in etcd at ${etcd.location}`).header;
}

export async function readHead(etcd: Etcd, signal: AbortSignal): Promise<Head | undefined> {
  const [item] = (await etcd.range({ from: HEAD_KEY, to: AFTER_HEAD_KEY }, { signal })).items;
  return item && decodeHead(item.value, etcd);
}

export function swapHead(
  etcd: Etcd,
  { from, to }: { from: Head | undefined; to: Head },
  signal: AbortSignal,
): Promise<boolean> {
  const writes = [{ key: HEAD_KEY, value: encodeHead(to) }];
  return etcd.swap({ key: HEAD_KEY, expected: from && encodeHead(from), writes }, { signal });
}

/** Whether this head is the one prepared for a log whose last entry is *moved to etcd*. */
export function awaitsMove(head: Head | undefined, state: LogState): boolean {
  return head?.claim !== undefined && head.claim === state.claim && state.closings.length === 0;
}
