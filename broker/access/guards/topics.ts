import type { Erasures } from '#broker/erasure/erasures';
import { type Principal, asBroker } from '#broker/principal';
import type { Partitions } from '#broker/routing/partitions';
import type { PartitionRef, TopicRef } from '#broker/topics/lookup';
import { asRefusal } from '#broker/topics/outcome';
import type { Topics } from '#broker/topics/topics';
import { WeirError } from '#runtime/errors';
import { CLUSTER, type Operation, topicNamed, transactionNamed } from '../model.ts';
import { type GuardParts, OPEN, forEachDone, guard, maySee, nameOf, screen, topicRefusal } from './guard.ts';
import { creationRefusal, ownedBy, vetted, withOwner } from './ownership.ts';
import { LimitedLog, horizonOf } from './replay.ts';

export function guardTopics(parts: GuardParts, topics: Topics): void {
  const { access, context } = parts;
  const limited = new LimitedLog(parts, topics);
  const onTopic = (principal: Principal, operation: Operation) => (ref: TopicRef) =>
    topicRefusal(parts, principal, operation, ref);
  const onPartition = (principal: Principal, operation: Operation) => (ref: PartitionRef) =>
    topicRefusal(parts, principal, operation, ref.topic);
  const audit = (principal: Principal, action: string, name: string, details?: object): void =>
    access.audit(principal, { action, resource: topicNamed(name), details });
  const isMissing = (ref: TopicRef): ref is string =>
    typeof ref === 'string' && !context.metadata.view.topicByName(ref);

  guard(topics, {
    // Every client needs the brokers' addresses. The other two answer for a topic that has been found already.
    describeCluster: OPEN,
    locate: OPEN,
    sizes: OPEN,

    list: (proceed, principal) => proceed(principal).filter(({ name }) => maySee(parts, principal, name)),

    async find(proceed, principal, refs, options) {
      const missing = new Set(options?.missing === 'create' ? refs.filter(isMissing) : []);
      const mayCreate = [...missing].some((name) => maySee(parts, principal, name));
      // A topic that another broker made a moment ago needs no right to create it.
      if (mayCreate) await proceed(principal, [...missing]);
      const refusalOf = (ref: TopicRef): WeirError | undefined => {
        if (typeof ref !== 'string') return undefined;
        const refusal = onTopic(principal, 'describe')(ref);
        if (refusal || options?.missing !== 'create' || !isMissing(ref)) return refusal;
        return creationRefusal(parts, principal, { name: ref });
      };
      for (const name of missing) if (!isMissing(name)) missing.delete(name);
      const outcomes = await screen(refs, refusalOf, (allowed) =>
        proceed(principal, allowed, { ...options, configs: ownedBy(principal) }),
      );
      forEachDone(refs, outcomes, (_, { name }) => missing.delete(name) && audit(principal, 'topic.create', name));
      return outcomes.map((each) =>
        each instanceof WeirError ? each : (onTopic(principal, 'describe')(each.name) ?? each),
      );
    },

    async create(proceed, principal, wanted, options) {
      const outcomes = await screen(
        wanted,
        (topic) => creationRefusal(parts, principal, topic),
        (allowed) =>
          proceed(
            principal,
            allowed.map((topic) => withOwner(principal, topic)),
            options,
          ),
      );
      if (options?.validateOnly) return outcomes;
      forEachDone(wanted, outcomes, ({ name }, created) => audit(principal, 'topic.create', name, created));
      return outcomes;
    },

    async delete(proceed, principal, refs, options) {
      const outcomes = await screen(refs, onTopic(principal, 'delete'), (allowed) =>
        proceed(principal, allowed, options),
      );
      if (options?.validateOnly) return outcomes;
      forEachDone(refs, outcomes, (_, { name }) => audit(principal, 'topic.delete', name));
      return outcomes;
    },

    async addPartitions(proceed, principal, growths, options) {
      const outcomes = await screen(
        growths,
        ({ name }) => onTopic(principal, 'alter')(name),
        (allowed) => proceed(principal, allowed, options),
      );
      if (options?.validateOnly) return outcomes;
      forEachDone(growths, outcomes, ({ name, partitions }) => audit(principal, 'topic.grow', name, { partitions }));
      return outcomes;
    },

    async configure(proceed, principal, changes, options) {
      const outcomes = await screen(
        changes,
        ({ name }) => onTopic(principal, 'alter-configs')(name),
        (allowed) =>
          proceed(
            principal,
            allowed.map((change) => vetted(parts, principal, change)),
            options,
          ),
      );
      if (options?.validateOnly) return outcomes;
      forEachDone(changes, outcomes, ({ name, mode, edits }) =>
        audit(principal, 'topic.configure', name, { mode, edits }),
      );
      return outcomes;
    },

    describeConfigs(proceed, principal, topic) {
      access.require(principal, 'describe-configs', topicNamed(topic.name));
      return proceed(principal, topic);
    },

    describeBrokerConfigs(proceed, principal, nodeId) {
      access.require(principal, 'describe-configs', CLUSTER);
      return proceed(principal, nodeId);
    },

    configureBroker: (proceed, principal, change) =>
      access.refusal(principal, 'alter-configs', CLUSTER) ?? proceed(principal, change),

    async newProducerId(proceed, principal) {
      if (!access.allowsSome(principal, 'write', 'topic') && !access.allows(principal, 'idempotent-write', CLUSTER)) {
        throw access.deny(principal, CLUSTER, 'write any topic');
      }
      return proceed(principal);
    },

    produce(proceed, principal, request) {
      const { writes, transaction, onRefusal } = request;
      let ofAll = transaction && access.refusal(principal, 'write', transactionNamed(transaction.transactionalId));
      const refusalOf = (write: PartitionRef): WeirError | undefined => {
        const refusal = ofAll ?? topicRefusal(parts, principal, 'write', write.topic);
        if (onRefusal === 'stop') ofAll = refusal;
        return refusal;
      };
      return screen(writes, refusalOf, (allowed) => proceed(principal, { ...request, writes: allowed }));
    },

    async fetch(proceed, principal, request) {
      const refusalOf = onPartition(principal, 'read');
      const outcomes = await screen(request.reads, refusalOf, (reads) =>
        proceed(principal, { ...request, reads, maxWaitMs: reads === request.reads ? request.maxWaitMs : 0 }),
      );
      for (const [index, outcome] of outcomes.entries()) {
        if (outcome instanceof WeirError || outcome.batches.length === 0) continue;
        const read = request.reads[index]!;
        // The right may have gone while the fetch waited.
        const refusal = refusalOf(read);
        const horizon = horizonOf(parts, principal, read.topic);
        if (refusal) outcomes[index] = refusal;
        else if (horizon !== undefined) outcomes[index] = await limited.trim(read, outcome, horizon, request);
      }
      return outcomes;
    },

    async listOffsets(proceed, principal, queries, options) {
      const refusalOf = onPartition(principal, 'describe');
      const outcomes = await screen(queries, refusalOf, (allowed) => proceed(principal, allowed, options));
      for (const [index, outcome] of outcomes.entries()) {
        const query = queries[index]!;
        const horizon = horizonOf(parts, principal, query.topic);
        if (outcome instanceof WeirError || horizon === undefined) continue;
        outcomes[index] = await limited.confine(query, outcome, horizon).catch(asRefusal);
      }
      return outcomes;
    },

    endOfEpoch: (proceed, principal, ref, epoch) =>
      onPartition(principal, 'describe')(ref) ?? proceed(principal, ref, epoch),

    async deleteRecords(proceed, principal, deletions, options) {
      const refusalOf = onPartition(principal, 'delete');
      const outcomes = await screen(deletions, refusalOf, (allowed) => proceed(principal, allowed, options));
      forEachDone(deletions, outcomes, ({ topic, partition }, offset) =>
        audit(principal, 'topic.delete-records', nameOf(parts, topic) ?? '', { starts: [{ partition, offset }] }),
      );
      return outcomes;
    },
  });
}

export function guardPartitions({ access }: GuardParts, partitions: Partitions): void {
  guard(partitions, {
    // These ask `Topics` in the principal's name.
    find: OPEN,
    offsets: OPEN,
    offsetsWithin: OPEN,
    ask: OPEN,
    describe: OPEN,

    async deleteRecords(proceed, principal, topic, options) {
      const resource = topicNamed(topic.name);
      access.require(principal, 'delete', resource);
      // In the principal's name, a replay limit would move the position forward, and more would go than was asked.
      const starts = await proceed(asBroker('deletion'), topic, options);
      access.audit(principal, { action: 'topic.delete-records', resource, details: { starts } });
      return starts;
    },
  });
}

export function guardErasures({ access }: GuardParts, erasures: Erasures): void {
  guard(erasures, {
    async start(proceed, principal, request) {
      const resource = topicNamed(request.topic);
      access.require(principal, 'delete', resource);
      const erasure = await proceed(principal, request);
      access.audit(principal, { action: 'topic.erase', resource, details: { erasure: erasure.id } });
      return erasure;
    },

    async describe(proceed, principal, id) {
      const erasure = await proceed(principal, id);
      const resource = topicNamed(erasure.topics[0] ?? '');
      if (access.allows(principal, 'describe', resource)) return erasure;
      throw access.deny(principal, resource, `describe erasure ${id}`);
    },
  });
}
