/** The entries of the journal's transactions section. Each starts with a version, a kind and the transactional id. */
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import { type ProducerIdentity, STATES, type TransactionState } from './types.ts';

const VERSION = 1;
/** These numbers are stored. */
const KINDS = { status: 1, joined: 2, forgotten: 3, probe: 4 } as const;

/** All that is kept for a transactional id, but for the shards of its transaction. */
export interface Status {
  readonly state: TransactionState;
  /** The only one that may begin, extend or end a transaction. */
  readonly holder: ProducerIdentity;
  /** What the holder was before its last bump. Absent if that bump gave the id to another producer. */
  readonly previous: ProducerIdentity | undefined;
  /** What the markers carry, while the state is one of the two that prepare. */
  readonly marker: ProducerIdentity | undefined;
  /** Of the newest transaction. */
  readonly number: number;
  readonly timeoutMs: number;
  readonly startedAtMs: number;
  readonly updatedAtMs: number;
}

/** A `probe` changes nothing. That it became safe shows that its writer was still the coordinator. */
export type TransactionEntry = { readonly transactionalId: string } & (
  | { readonly kind: 'status'; readonly status: Status }
  | { readonly kind: 'joined'; readonly shardIds: readonly number[] }
  | { readonly kind: 'forgotten' | 'probe' }
);

export function encodeEntry(entry: TransactionEntry): Buffer {
  const writer = new Writer().int8(VERSION).int8(KINDS[entry.kind]).compactString(entry.transactionalId);
  if (entry.kind === 'status') writeStatus(writer, entry.status);
  if (entry.kind === 'joined') writer.compactArray(entry.shardIds, (_, shardId) => writer.varlong(shardId));
  return writer.toBuffer();
}

export function decodeEntry(bytes: Buffer): TransactionEntry {
  const reader = Reader.ofStored(bytes, `an entry of a transaction's journal`);
  const version = reader.uint8();
  if (version !== VERSION) throw reader.malformed(`format version ${version}; this release reads ${VERSION}`);
  const entry = readBody(reader, reader.uint8(), reader.compactString());
  if (reader.remaining > 0) throw reader.malformed(`${reader.remaining} bytes follow its end`);
  return entry;
}

function readBody(reader: Reader, kind: number, transactionalId: string): TransactionEntry {
  switch (kind) {
    case KINDS.status:
      return { kind: 'status', transactionalId, status: readStatus(reader) };
    case KINDS.joined:
      return { kind: 'joined', transactionalId, shardIds: reader.compactArray(() => reader.varlong()) };
    case KINDS.forgotten:
      return { kind: 'forgotten', transactionalId };
    case KINDS.probe:
      return { kind: 'probe', transactionalId };
    default:
      throw reader.malformed(`the unknown kind ${kind}`);
  }
}

function writeStatus(writer: Writer, status: Status): void {
  writer.int8(STATES.indexOf(status.state));
  writeIdentity(writer, status.holder);
  for (const identity of [status.previous, status.marker]) {
    writer.bool(identity !== undefined);
    if (identity) writeIdentity(writer, identity);
  }
  writer.int64(status.number).int32(status.timeoutMs).int64(status.startedAtMs).int64(status.updatedAtMs);
}

function readStatus(reader: Reader): Status {
  const state = STATES[reader.uint8()];
  if (!state) throw reader.malformed('an unknown state');
  return {
    state,
    holder: readIdentity(reader),
    previous: reader.bool() ? readIdentity(reader) : undefined,
    marker: reader.bool() ? readIdentity(reader) : undefined,
    number: reader.int64(),
    timeoutMs: reader.int32(),
    startedAtMs: reader.int64(),
    updatedAtMs: reader.int64(),
  };
}

function writeIdentity(writer: Writer, { producerId, producerEpoch }: ProducerIdentity): void {
  writer.int64(producerId).int16(producerEpoch);
}

function readIdentity(reader: Reader): ProducerIdentity {
  return { producerId: reader.int64(), producerEpoch: reader.int16() };
}
