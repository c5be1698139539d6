/**
 * A compacted topic under faults, with one key erased along the way.
 *
 * Whatever is read was written at that offset. A full read lacks a record only if a later one of its key was written,
 * and so ends with every key's latest value. Once the faults have healed, nothing else is left.
 */
import { fetchApi } from '#protocol/generated/fetch';
import { initProducerIdApi } from '#protocol/generated/init-producer-id';
import { produceApi } from '#protocol/generated/produce';
import { WeirError } from '#runtime/errors';
import { decodeBatches, keyedBatch } from '../../support/keyed-records.ts';
import { PRINCIPAL } from '../../support/simulated-broker.ts';
import { mustProgress } from '../audit.ts';
import { check } from '../checker/violation.ts';
import { Admin } from '../clients/admin.ts';
import { Client, type Place, REQUEST_TIMEOUT_MS } from '../clients/client.ts';
import type { Fleet } from '../fleet.ts';
import type { Workload } from '../workload.ts';
import type { Activity, ActivityKind } from './activity.ts';

const TOPIC = 'compacted';
const CONFIGS = { 'cleanup.policy': 'compact', 'segment.ms': 1, 'min.cleanable.dirty.ratio': 0 };
const KEYS = ['a', 'b', 'c', 'd', 'e', 'f'];
/** It is written only in a partition's first batch. */
const ERASED_KEY = 'erased-key';

/** Its one producer has one batch in flight, so each record's offset is known before it is sent. */
interface Log extends Place {
  readonly written: { key: string; value: string }[];
  acknowledged: number;
}

class Compaction implements Activity {
  private readonly logs: Log[] = [];
  private erasure: 'none' | 'asked' | number = 'none';

  constructor(
    private readonly fleet: Fleet,
    private readonly workload: Workload,
  ) {
    fleet.settings.tuning.compactionKeys = fleet.world.random.pick([4, 30, 1000]);
  }

  start(): void {
    this.workload.spawn(this.begin(this.workload.newClient('keyed-writer')));
  }

  async audit(): Promise<void> {
    const client = new Client(this.fleet, 'compaction-auditor');
    if (typeof this.erasure === 'number')
      await mustProgress(this.fleet, 'the erasure', this.untilErased(client, this.erasure));
    for (const log of this.logs) {
      const isCompacted = async (): Promise<true | undefined> => {
        const records = (await this.readAll(client, log)).filter(({ key }) => key !== ERASED_KEY);
        const isLatest = ({ key, offset }) => log.written.findLastIndex((other) => other.key === key) === offset;
        const isClean = records.every((record) => record.value !== '' && isLatest(record));
        return isClean || void (await client.sleep(1000));
      };
      await mustProgress(this.fleet, `compacting partition ${log.index}`, client.retry(isCompacted));
    }
    client.process.crash();
  }

  private async begin(writer: Client): Promise<void> {
    const { workload } = this;
    const configs = { ...CONFIGS, 'delete.retention.ms': writer.random.pick([0, 3000]) };
    const topic = { id: await new Admin(writer).createOwnTopic(TOPIC, 2, configs) };
    this.logs.push(...[0, 1].map((index) => ({ topic, index, written: [], acknowledged: 0 })));
    const reader = workload.newClient('keyed-reader');
    const read = async (): Promise<void> => {
      for (; !workload.stopping; await workload.rest(reader)) await this.readAll(reader, reader.random.pick(this.logs));
    };
    await Promise.all([...this.logs.map((log) => this.write(writer, log)), read(), this.erase(reader)]);
  }

  private async write(client: Client, log: Log): Promise<void> {
    const { random, process } = client;
    const id = await client.retry(async () => {
      const answer = await (await client.anyBroker())?.call(initProducerIdApi, { transactionalId: null });
      return client.outcome('InitProducerId', answer) === 'NONE' ? answer!.producerId : undefined;
    });
    for (; !this.workload.stopping; await this.workload.rest(client)) {
      const offset = log.written.length;
      const records = Array.from({ length: random.integer(1, 5) }, (_, at) => ({
        key: offset + at === 0 ? ERASED_KEY : random.pick(KEYS),
        value: offset + at > 0 && random.chance(0.2) ? '' : `${offset + at} `.repeat(random.pick([1, 200])),
      }));
      log.written.push(...records);
      const fields = { timestamp: process.runtime.clock.nowMs(), producer: { id, epoch: 0, baseSequence: offset } };
      const batch = keyedBatch(
        records.map(({ key, value }) => `${key}=${value}`),
        fields,
      );
      const topicData = [{ topicId: log.topic.id, partitionData: [{ index: log.index, records: batch }] }];
      const baseOffset = await client.retry(async () => {
        const request = { acks: -1, timeoutMs: REQUEST_TIMEOUT_MS, topicData };
        const answer = (await (await client.leaderOf(log))?.call(produceApi, request))?.responses[0]
          .partitionResponses[0];
        return client.outcome(`producing to ${TOPIC}`, answer) === 'NONE' ? answer!.baseOffset : undefined;
      });
      check(baseOffset === offset, `${TOPIC}/${log.index}: the batch for offset ${offset} is at ${baseOffset}`);
      log.acknowledged = log.written.length;
    }
  }

  private async erase(client: Client): Promise<void> {
    await client.sleep(client.random.latency([1000, 10_000]));
    if (this.logs.some(({ acknowledged }) => acknowledged === 0)) return;
    this.erasure = 'asked';
    const request = { topic: TOPIC, key: Buffer.from(ERASED_KEY) };
    this.erasure = (await this.ask(client, (broker) => broker.erasures.start(PRINCIPAL, request))).id;
  }

  private async untilErased(client: Client, id: number): Promise<void> {
    while ((await this.ask(client, (broker) => broker.erasures.describe(PRINCIPAL, id))).stage !== 'done')
      await client.sleep(500);
    const holder = [...this.fleet.world.bucket.objects].find(([, object]) => object.includes(ERASED_KEY));
    check(!holder, `the erased key is still in ${holder?.[0]}`);
    client.history.count('keys erased');
  }

  private ask(client: Client, operation) {
    return client.retry(async () => {
      const connection = await client.anyBroker();
      const answer = connection && (await client.invoke(connection, operation));
      return answer instanceof WeirError ? undefined : answer;
    });
  }

  /** Reads up to what was acknowledged at the start, and checks it. */
  private async readAll(client: Client, log: Log) {
    const name = `${TOPIC}/${log.index}`;
    const { acknowledged, written } = log;
    const offsets = new Set<number>();
    for (let offset = 0; offset < acknowledged;) {
      const { records, endOffset } = await client.retry(() => this.fetch(client, log, offset));
      for (const record of records.filter((record) => record.offset >= offset)) {
        const expected = written[record.offset];
        const isAsWritten = String(record.key) === expected?.key && String(record.value ?? '') === expected.value;
        check(isAsWritten, `${name}: offset ${record.offset} holds a record that nobody wrote there`);
        offsets.add(record.offset);
      }
      offset = endOffset;
    }
    written.slice(0, acknowledged).forEach(({ key, value }, offset) => {
      if (offsets.has(offset)) return;
      client.history.count(value === '' ? 'tombstones removed' : 'records compacted away');
      const isReplaced = written.findLastIndex((other) => other.key === key) > offset;
      const isExcused = isReplaced || value === '' || (key === ERASED_KEY && this.erasure !== 'none');
      check(isExcused, `${name}: the latest record of key ${key}, at offset ${offset}, was lost`);
    });
    return [...offsets].map((offset) => ({ ...written[offset], offset }));
  }

  private async fetch(client: Client, log: Log, fetchOffset: number) {
    const connection = await client.leaderOf(log);
    const partitions = [{ partition: log.index, fetchOffset, partitionMaxBytes: client.random.pick([2000, 1 << 20]) }];
    const request = { maxWaitMs: 0, minBytes: 1, maxBytes: 1 << 20, topics: [{ topicId: log.topic.id, partitions }] };
    const answer = (await connection?.call(fetchApi, request))?.responses[0].partitions[0];
    const outcome = client.outcome(`fetching ${TOPIC}/${log.index} from ${fetchOffset}`, answer, 'OFFSET_OUT_OF_RANGE');
    if (outcome === 'retry') return undefined;
    const read = outcome === 'NONE' ? decodeBatches(answer!.records!) : undefined;
    if (read?.endOffset > fetchOffset) return read;
    check(connection!.witness.mayBeStale, `${TOPIC}/${log.index}: a consumer cannot get past offset ${fetchOffset}`);
    return undefined;
  }
}

export const compaction: ActivityKind = {
  mustHappen: ['records compacted away', 'tombstones removed', 'keys erased'],
  create: (fleet, workload) => new Compaction(fleet, workload),
};
