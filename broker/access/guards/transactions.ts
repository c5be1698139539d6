import type { Principal } from '#broker/principal';
import type { Transactions } from '#broker/transactions/transactions';
import { invalid } from '#runtime/errors';
import { CLUSTER, groupNamed, topicNamed, transactionNamed } from '../model.ts';
import { type GuardParts, guard, maySee, nameOf, topicRefusal } from './guard.ts';

export function guardTransactions(parts: GuardParts, transactions: Transactions): void {
  const { access } = parts;
  const asHolder = async <Request extends { transactionalId: string }, Result>(
    proceed: (principal: Principal, request: Request) => Promise<Result>,
    principal: Principal,
    request: Request,
  ): Promise<Result> => {
    access.require(principal, 'write', transactionNamed(request.transactionalId));
    return proceed(principal, request);
  };

  guard(transactions, {
    init: asHolder,
    end: asHolder,
    // `Groups.stageOffsets` judges the group and the topics.
    commitOffsets: asHolder,

    async addPartitions(proceed, principal, holder, partitions) {
      access.require(principal, 'write', transactionNamed(holder.transactionalId));
      const refusals = partitions.map(({ topic }) => topicRefusal(parts, principal, 'write', topic));
      if (!refusals.some(Boolean)) return proceed(principal, holder, partitions);
      const skipped = invalid('OPERATION_NOT_ATTEMPTED', 'another partition of the request was refused');
      return refusals.map((refusal) => refusal ?? skipped);
    },

    async addGroup(proceed, principal, holder, groupId) {
      access.require(principal, 'write', transactionNamed(holder.transactionalId));
      access.require(principal, 'read', groupNamed(groupId));
      return proceed(principal, holder, groupId);
    },

    async describe(proceed, principal, transactionalId) {
      access.require(principal, 'describe', transactionNamed(transactionalId));
      const description = await proceed(principal, transactionalId);
      return { ...description, topics: description.topics.filter(({ topic }) => maySee(parts, principal, topic)) };
    },

    async list(proceed, principal, filter) {
      const found = await proceed(principal, filter);
      return found.filter(({ transactionalId }) =>
        access.allows(principal, 'describe', transactionNamed(transactionalId)),
      );
    },

    async describeProducers(proceed, principal, ref) {
      const refusal = topicRefusal(parts, principal, 'read', ref.topic);
      if (refusal) throw refusal;
      return proceed(principal, ref);
    },

    async forceAbort(proceed, principal, ref, request) {
      if (!access.allows(principal, 'cluster-action', CLUSTER)) access.require(principal, 'alter', CLUSTER);
      await proceed(principal, ref, request);
      const details = { partition: ref.partition, producerId: request.producerId };
      access.audit(principal, {
        action: 'transaction.abort',
        resource: topicNamed(nameOf(parts, ref.topic) ?? ''),
        details,
      });
    },
  });
}
