/** Short forms of Weir's gRPC calls, over a real grpc-js channel that keeps gRPC's default limit of 4 MiB a reply. */
import { randomUUID } from 'node:crypto';
import { status } from '@grpc/grpc-js';
import { expect } from 'vitest';
import { Connection, RpcError } from '#proto/connection';
import { AccessService } from '#proto/generated/weir/v1/access_pb';
import { ClusterService } from '#proto/generated/weir/v1/cluster_pb';
import { GroupService } from '#proto/generated/weir/v1/group_pb';
import { MigrationService } from '#proto/generated/weir/v1/migration_pb';
import { PublishService } from '#proto/generated/weir/v1/publish_pb';
import { QueueService } from '#proto/generated/weir/v1/queue_pb';
import { StreamService } from '#proto/generated/weir/v1/stream_pb';
import { SubscriptionService } from '#proto/generated/weir/v1/subscription_pb';
import { TopicService } from '#proto/generated/weir/v1/topic_pb';
import { UserService } from '#proto/generated/weir/v1/user_pb';

export const SERVICES = [
  AccessService,
  ClusterService,
  GroupService,
  MigrationService,
  PublishService,
  QueueService,
  StreamService,
  SubscriptionService,
  TopicService,
  UserService,
];

export const EARLIEST = { at: { case: 'earliest', value: true } };
export const LATEST = { at: { case: 'latest', value: true } };
export const atTime = (timeMs: number) => ({ at: { case: 'timeMs', value: timeMs } });

/** From `{ partition: offset }`. */
export function atOffsets(offsets: Record<number, number>) {
  const list = Object.entries(offsets).map(([partition, offset]) => ({ partition: Number(partition), offset }));
  return { at: { case: 'offsets', value: { offsets: list } } };
}

/** Has every method of the API by its name, such as `api.listTopics({})`, and `close`. */
export function grpcApi(port: number, security = {}) {
  const channelOptions = { 'grpc.max_receive_message_length': 4 * 1024 * 1024 };
  const connection = new Connection(`127.0.0.1:${port}`, { channelOptions, ...security });
  const api = { close: () => connection.close() };
  for (const method of SERVICES.flatMap((service) => service.methods)) {
    api[method.localName] = {
      unary: (request = {}, options?) => connection.unary(method, request, options),
      server_streaming: (request, options?) => connection.serverStream(method, request, options),
      bidi_streaming: (options?) => connection.duplex(method, options),
    }[method.methodKind];
  }
  return api;
}

export async function newTopic(api, { partitionCount = 1, configs = {} } = {}): Promise<string> {
  const entries = Object.entries(configs).map(([name, value]) => ({ name, value: String(value) }));
  return (await api.createTopic({ name: `t-${randomUUID()}`, partitionCount, configs: entries })).topic.name;
}

export const bytes = (text: string) => Buffer.from(text);
export const recordsOf = (values: unknown[], fields = {}) =>
  values.map((one) => ({ value: bytes(`${one}`), ...fields }));
export const range = (count: number, from = 0) => Array.from({ length: count }, (_, index) => from + index);
export const valuesOf = (records) => records.map(({ value }) => String(value));

export async function all(responses) {
  const gathered = [];
  for await (const response of responses) gathered.push(response);
  return gathered;
}

/** The records of a Read, each with its partition. */
export async function readAll(api, topic: string, fields = {}) {
  const batches = (await all(api.read({ topic, ...fields }))).map(({ batch }) => batch);
  return batches.flatMap(({ partition, records }) => records.map((record) => ({ ...record, partition })));
}

/** A stream's responses, taken one at a time. `next` gives undefined at an orderly end. */
export function stepping(call) {
  const iterator = call[Symbol.asyncIterator]();
  return { ...call, next: async () => (await iterator.next()).value };
}

/** How a call failed, with its status by name. */
export async function failureOf(call: Promise<unknown>) {
  const error = await call.then(
    () => undefined,
    (cause) => cause,
  );
  expect(error).toBeInstanceOf(RpcError);
  return { status: status[error.status], code: error.code, kind: error.kind, message: error.message };
}

/** A member that reads all it is sent, commits each batch, and releases at once. */
export function startMember(api, join) {
  const call = api.consume();
  call.send({ kind: { case: 'join', value: { releaseTimeoutMs: 30_000, ...join } } });
  const member = { records: [], partitions: [] as number[], unansweredCommits: 0, leave: () => (call.end(), ended) };
  const ended = (async () => {
    for await (const { kind } of call) {
      if (kind.case === 'assign') member.partitions = kind.value.partitions.map(({ partition }) => partition);
      if (kind.case === 'committed') member.unansweredCommits--;
      if (kind.case === 'revoke') {
        member.partitions = [];
        call.send({ kind: { case: 'release', value: { generation: kind.value.generation } } });
      }
      if (kind.case !== 'batch') continue;
      const { topic, partition, records, nextOffset: offset } = kind.value;
      member.records.push(...records);
      member.unansweredCommits++;
      call.send({ kind: { case: 'commit', value: { offsets: [{ topic, partition, offset }] } } });
    }
  })();
  ended.catch(() => {});
  return Object.assign(member, { ended });
}
