import type { GroupConfigs } from '#broker/groups/configs';
import type { Groups } from '#broker/groups/groups';
import { NO_POSITION } from '#broker/groups/offsets';
import type { TopicPartition } from '#broker/groups/types';
import type { Principal } from '#broker/principal';
import type { ConfigChange } from '#broker/topics/decisions';
import type { WeirError } from '#runtime/errors';
import { CLUSTER, type Operation, groupNamed, inWords, topicNamed } from '../model.ts';
import { type GuardParts, OPEN, forEachDone, guard, maySee, screen } from './guard.ts';
import { shareLettersRefusal } from './letters.ts';

type GroupCall<Rest extends unknown[], Result> = (principal: Principal, name: string, ...rest: Rest) => Promise<Result>;

export function guardGroups(parts: GuardParts, groups: Groups): void {
  const { access } = parts;
  const needs =
    (operation: Operation) =>
    async <Rest extends unknown[], Result>(
      proceed: GroupCall<Rest, Result>,
      principal: Principal,
      groupId: string,
      ...rest: Rest
    ): Promise<Result> => {
      access.require(principal, operation, groupNamed(groupId));
      return proceed(principal, groupId, ...rest);
    };
  const reading = (principal: Principal) => (each: TopicPartition) =>
    access.refusal(principal, 'read', topicNamed(each.topic));

  guard(groups, {
    // The key may be a group's or a transaction's. FindCoordinator knows which, and asks.
    findCoordinator: OPEN,
    join: needs('read'),
    sync: needs('read'),
    heartbeat: needs('read'),
    leave: needs('read'),
    allowFetch: needs('describe'),
    summary: needs('describe'),
    describe: needs('describe'),
    requireIdleShareGroup: needs('describe'),

    async epochHeartbeat(proceed, principal, groupId, request) {
      access.require(principal, 'read', groupNamed(groupId));
      for (const name of request.topicNames ?? []) access.require(principal, 'describe', topicNamed(name));
      const outcome = await proceed(principal, groupId, request);
      // A pattern may match topics that the member is not to know of.
      const assignment = outcome.assignment?.filter(({ topicId }) => maySee(parts, principal, { id: topicId }));
      return { ...outcome, assignment: assignment ?? null };
    },

    async commitOffsets(proceed, principal, groupId, { claim, positions }) {
      const resource = groupNamed(groupId);
      access.require(principal, 'read', resource);
      const refusals = await screen(positions, reading(principal), (allowed) =>
        proceed(principal, groupId, { claim, positions: allowed }),
      );
      if (claim.memberId !== '') return refusals;
      const offsets = positions.flatMap(({ topic, partition, offset }, at) =>
        refusals[at] ? [] : { topic, partition, offset },
      );
      // A reset looks like the commit of a consumer outside any group, which may come at any rate.
      if (offsets.length > 0)
        access.auditRationed('seeks', principal, { action: 'group.seek', resource, details: { offsets } });
      return refusals;
    },

    async stageOffsets(proceed, principal, groupId, commit) {
      access.require(principal, 'read', groupNamed(groupId));
      return screen(commit.positions, reading(principal), (positions) =>
        proceed(principal, groupId, { ...commit, positions }),
      );
    },

    async fetchOffsets(proceed, principal, groupId, partitions) {
      access.require(principal, 'describe', groupNamed(groupId));
      return (await proceed(principal, groupId, partitions)).map((position) => {
        const { topic, partition } = position;
        const isDenied = access.refusal(principal, 'describe', topicNamed(topic)) !== undefined;
        return isDenied ? { topic, partition, ...NO_POSITION, isDenied } : position;
      });
    },

    async fetchAllOffsets(proceed, principal, groupId) {
      access.require(principal, 'describe', groupNamed(groupId));
      return (await proceed(principal, groupId)).filter(({ topic }) => maySee(parts, principal, topic));
    },

    async deleteOffsets(proceed, principal, groupId, partitions) {
      const resource = groupNamed(groupId);
      access.require(principal, 'delete', resource);
      const refusals = await screen(partitions, reading(principal), (allowed) => proceed(principal, groupId, allowed));
      const topics = [...new Set(partitions.flatMap(({ topic }, at) => (refusals[at] ? [] : topic)))];
      if (topics.length > 0) access.audit(principal, { action: 'group.delete-offsets', resource, details: { topics } });
      return refusals;
    },

    async describeEpochs(proceed, principal, groupId, type) {
      const resource = groupNamed(groupId);
      access.require(principal, 'describe', resource);
      const group = await proceed(principal, groupId, type);
      const hidden = group.members
        .flatMap(({ assignment, target }) => [...assignment, ...target])
        .find(({ topicName }) => !maySee(parts, principal, topicName));
      if (!hidden) return group;
      throw access.deny(principal, topicNamed(hidden.topicName), `describe every topic of ${inWords(resource)}`);
    },

    async delete(proceed, principal, groupId) {
      const resource = groupNamed(groupId);
      access.require(principal, 'delete', resource);
      await proceed(principal, groupId);
      access.audit(principal, { action: 'group.delete', resource });
    },

    async list(proceed, principal, filter) {
      const found = await proceed(principal, filter);
      if (access.allows(principal, 'describe', CLUSTER)) return found;
      return found.filter(({ groupId }) => access.allows(principal, 'describe', groupNamed(groupId)));
    },
  });
}

export function guardGroupConfigs(parts: GuardParts, configs: GroupConfigs): void {
  const { access } = parts;
  const refusalOf = (principal: Principal, change: ConfigChange): WeirError | undefined =>
    access.refusal(principal, 'alter-configs', groupNamed(change.name)) ??
    shareLettersRefusal(parts, principal, change);

  guard(configs, {
    list: (proceed, principal) =>
      proceed(principal).filter((groupId) => access.allows(principal, 'describe-configs', groupNamed(groupId))),

    describe(proceed, principal, groupId) {
      access.require(principal, 'describe-configs', groupNamed(groupId));
      return proceed(principal, groupId);
    },

    async configure(proceed, principal, changes, options) {
      const outcomes = await screen(
        changes,
        (change) => refusalOf(principal, change),
        (allowed) => proceed(principal, allowed, options),
      );
      if (options?.validateOnly) return outcomes;
      forEachDone(changes, outcomes, ({ name, mode, edits }) =>
        access.audit(principal, { action: 'group.configure', resource: groupNamed(name), details: { mode, edits } }),
      );
      return outcomes;
    },
  });
}
