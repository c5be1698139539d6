/** The entries of the journal's groups section. Each starts with a version, a kind and the group id. */
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import {
  readEpochMember,
  readHeader,
  readProtocols,
  writeEpochMember,
  writeHeader,
  writeProtocols,
} from './epoch-entries.ts';
import type { EpochHeader } from './epoch-group.ts';
import type { EpochMember } from './epoch-member.ts';
import type { OffsetKey, StoredOffset } from './offsets.ts';
import type { Generation, MemberRecord } from './types.ts';

const VERSION = 1;
/** These numbers are stored. */
const KINDS = {
  generation: 1,
  offsets: 2,
  'offsets-deleted': 3,
  'group-deleted': 4,
  epoch: 5,
  member: 6,
  'member-removed': 7,
} as const;

/** `activeAtMs` is the wall time from which the group's retention counts. */
export type GroupEntry = { readonly groupId: string } & (
  | { readonly kind: 'generation'; readonly activeAtMs: number; readonly generation: Generation }
  | { readonly kind: 'offsets'; readonly activeAtMs: number; readonly offsets: readonly StoredOffset[] }
  | { readonly kind: 'offsets-deleted'; readonly keys: readonly OffsetKey[] }
  | { readonly kind: 'group-deleted' }
  | { readonly kind: 'epoch'; readonly activeAtMs: number; readonly header: EpochHeader }
  | { readonly kind: 'member'; readonly member: EpochMember }
  | { readonly kind: 'member-removed'; readonly memberId: string }
);

export function encodeEntry(entry: GroupEntry): Buffer {
  const writer = new Writer().int8(VERSION).int8(KINDS[entry.kind]).compactString(entry.groupId);
  switch (entry.kind) {
    case 'generation':
      return writeGeneration(writer.int64(entry.activeAtMs), entry.generation).toBuffer();
    case 'offsets':
      return writer.int64(entry.activeAtMs).compactArray(entry.offsets, writeOffset).toBuffer();
    case 'offsets-deleted':
      return writer.compactArray(entry.keys, writeKey).toBuffer();
    case 'group-deleted':
      return writer.toBuffer();
    case 'epoch':
      return writeHeader(writer.int64(entry.activeAtMs), entry.header).toBuffer();
    case 'member':
      return writeEpochMember(writer, entry.member).toBuffer();
    case 'member-removed':
      return writer.compactString(entry.memberId).toBuffer();
  }
}

/** The result shares no memory with `bytes`. */
export function decodeEntry(bytes: Buffer): GroupEntry {
  const reader = Reader.ofStored(bytes, `an entry of a group's journal`);
  const version = reader.uint8();
  if (version !== VERSION) throw reader.malformed(`format version ${version}; this release reads ${VERSION}`);
  const entry = readBody(reader, reader.uint8(), reader.compactString());
  if (reader.remaining > 0) throw reader.malformed(`${reader.remaining} bytes follow its end`);
  return entry;
}

function readBody(reader: Reader, kind: number, groupId: string): GroupEntry {
  switch (kind) {
    case KINDS.generation:
      return { kind: 'generation', groupId, activeAtMs: reader.int64(), generation: readGeneration(reader) };
    case KINDS.offsets:
      return { kind: 'offsets', groupId, activeAtMs: reader.int64(), offsets: reader.compactArray(readOffset) };
    case KINDS['offsets-deleted']:
      return { kind: 'offsets-deleted', groupId, keys: reader.compactArray(readKey) };
    case KINDS['group-deleted']:
      return { kind: 'group-deleted', groupId };
    case KINDS.epoch:
      return { kind: 'epoch', groupId, activeAtMs: reader.int64(), header: readHeader(reader) };
    case KINDS.member:
      return { kind: 'member', groupId, member: readEpochMember(reader) };
    case KINDS['member-removed']:
      return { kind: 'member-removed', groupId, memberId: reader.compactString() };
    default:
      throw reader.malformed(`the unknown kind ${kind}`);
  }
}

function writeGeneration(writer: Writer, generation: Generation): Writer {
  return writer
    .int32(generation.number)
    .compactString(generation.protocolType)
    .compactString(generation.protocolName)
    .compactString(generation.leaderId)
    .compactArray(generation.members, writeMember);
}

function readGeneration(reader: Reader): Generation {
  return {
    number: reader.int32(),
    protocolType: reader.compactString(),
    protocolName: reader.compactString(),
    leaderId: reader.compactString(),
    members: reader.compactArray(readMember),
  };
}

function writeMember(writer: Writer, member: MemberRecord): Writer {
  writer
    .compactString(member.memberId)
    .compactString(member.instanceId)
    .compactString(member.clientId)
    .compactString(member.clientHost)
    .int32(member.sessionTimeoutMs)
    .int32(member.rebalanceTimeoutMs);
  return writeProtocols(writer, member.protocols).compactBytes(member.assignment);
}

function readMember(reader: Reader): MemberRecord {
  return {
    memberId: reader.compactString(),
    instanceId: reader.compactNullableString(),
    clientId: reader.compactString(),
    clientHost: reader.compactString(),
    sessionTimeoutMs: reader.int32(),
    rebalanceTimeoutMs: reader.int32(),
    protocols: readProtocols(reader),
    assignment: Buffer.from(reader.compactBytes()),
  };
}

function writeKey(writer: Writer, { topicId, partition }: OffsetKey): Writer {
  return writer.compactString(topicId).int32(partition);
}

function readKey(reader: Reader): OffsetKey {
  return { topicId: reader.compactString(), partition: reader.int32() };
}

export function writeOffset(writer: Writer, stored: StoredOffset): Writer {
  return writeKey(writer, stored)
    .int64(stored.offset)
    .int32(stored.leaderEpoch)
    .int32(stored.shardEpoch)
    .int64(stored.sentAtMs)
    .int64(stored.journalOffset)
    .compactString(stored.metadata);
}

export function readOffset(reader: Reader): StoredOffset {
  const { topicId, partition } = readKey(reader);
  return {
    topicId,
    partition,
    offset: reader.int64(),
    leaderEpoch: reader.int32(),
    shardEpoch: reader.int32(),
    sentAtMs: reader.int64(),
    journalOffset: reader.int64(),
    metadata: reader.compactString(),
  };
}
