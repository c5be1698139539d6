/** The stored form of a consumer or share group's header and members. */
import type { Reader } from '#protocol/reader';
import type { Writer } from '#protocol/writer';
import { byTopic, keyOf, type PartitionKey } from './assignment.ts';
import type { EpochHeader } from './epoch-group.ts';
import type { EpochMember, Holdings } from './epoch-member.ts';
import type { Protocol } from './types.ts';

/** Their places are stored. */
const TYPES = ['consumer', 'share'] as const;

export function writeHeader(writer: Writer, { type, epoch, targetEpoch, topicsHash }: EpochHeader): Writer {
  return writer.int8(TYPES.indexOf(type)).int32(epoch).int32(targetEpoch).compactString(topicsHash);
}

export function readHeader(reader: Reader): EpochHeader {
  const type = TYPES[reader.int8()];
  if (!type) throw reader.malformed('an unknown type of group');
  return { type, epoch: reader.int32(), targetEpoch: reader.int32(), topicsHash: reader.compactString() };
}

export function writeProtocols(writer: Writer, protocols: readonly Protocol[]): Writer {
  return writer.compactArray(protocols, (_, { name, metadata }) => writer.compactString(name).compactBytes(metadata));
}

export function readProtocols(reader: Reader): Protocol[] {
  return reader.compactArray(() => ({ name: reader.compactString(), metadata: Buffer.from(reader.compactBytes()) }));
}

export function writeEpochMember(writer: Writer, member: EpochMember): Writer {
  writer
    .compactString(member.memberId)
    .compactString(member.instanceId)
    .compactString(member.rackId)
    .compactString(member.clientId)
    .compactString(member.clientHost)
    .int32(member.rebalanceTimeoutMs)
    .compactArray(member.topicNames, (_, name) => writer.compactString(name))
    .compactString(member.pattern)
    .compactString(member.assignor)
    .bool(member.classic !== null);
  if (member.classic) writeProtocols(writer.int32(member.classic.sessionTimeoutMs), member.classic.protocols);
  writer.int32(member.epoch).int32(member.previousEpoch);
  writePartitions(writer, member.target, () => 0);
  for (const holdings of [member.assigned, member.revoking]) {
    writePartitions(writer, holdings.keys(), (key) => holdings.get(key)!);
  }
  return writer;
}

export function readEpochMember(reader: Reader): EpochMember {
  return {
    memberId: reader.compactString(),
    instanceId: reader.compactNullableString(),
    rackId: reader.compactNullableString(),
    clientId: reader.compactString(),
    clientHost: reader.compactString(),
    rebalanceTimeoutMs: reader.int32(),
    topicNames: reader.compactArray(() => reader.compactString()),
    pattern: reader.compactString(),
    assignor: reader.compactNullableString(),
    classic: reader.bool() ? { sessionTimeoutMs: reader.int32(), protocols: readProtocols(reader) } : null,
    epoch: reader.int32(),
    previousEpoch: reader.int32(),
    target: new Set(readPartitions(reader).keys()),
    assigned: readPartitions(reader),
    revoking: readPartitions(reader),
  };
}

function writePartitions(writer: Writer, keys: Iterable<PartitionKey>, epochOf: (key: PartitionKey) => number): void {
  writer.compactArray(byTopic(keys), (_, { topicId, partitions }) =>
    writer
      .uuid(topicId)
      .compactArray(partitions, (_, each) => writer.varint(each).varint(epochOf(keyOf(topicId, each)))),
  );
}

function readPartitions(reader: Reader): Holdings {
  const holdings = new Map<PartitionKey, number>();
  reader.compactArray(() => {
    const topicId = reader.uuid();
    return reader.compactArray(() => holdings.set(keyOf(topicId, reader.varint()), reader.varint()));
  });
  return holdings;
}
