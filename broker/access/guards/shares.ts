import type { Principal } from '#broker/principal';
import type { Shares } from '#broker/share/shares';
import type { Acquired, ShareAcknowledgeRequest } from '#broker/share/types';
import { type Outcome, asReadFailure, asRefusal } from '#broker/topics/outcome';
import { WeirError } from '#runtime/errors';
import { groupNamed, topicNamed } from '../model.ts';
import { OPEN, forEachDone, guard, maySee, nameOf, screen, topicRefusal } from './guard.ts';
import { horizonOf, withoutOlder } from './replay.ts';
import { type SeekParts, checkSeek } from './seeks.ts';

export function guardShares(parts: SeekParts, shares: Shares): void {
  const { access } = parts;
  const admitted = <Request extends ShareAcknowledgeRequest>(principal: Principal, request: Request): Request => {
    access.require(principal, 'read', groupNamed(request.groupId));
    return { ...request, refusalOf: (id: string) => topicRefusal(parts, principal, 'read', { id }) };
  };
  /** The client acknowledges an acquired offset without a record as a gap, so the group passes over it. */
  const shown = async (principal: Principal, id: string, acquired: Acquired): Promise<Outcome<Acquired>> => {
    const refusal = topicRefusal(parts, principal, 'read', { id });
    const horizon = horizonOf(parts, principal, nameOf(parts, { id }) ?? '');
    if (refusal || horizon === undefined) return refusal ?? acquired;
    const trimmed = withoutOlder(parts, Buffer.concat(acquired.batches), horizon);
    return trimmed.then((batches) => ({ ...acquired, batches: [batches] }), asReadFailure);
  };

  guard(shares, {
    // It calls `Groups.epochHeartbeat` before anything else.
    heartbeat: OPEN,

    acknowledge: async (proceed, principal, request) => proceed(principal, admitted(principal, request)),

    async fetch(proceed, principal, request) {
      const result = await proceed(principal, admitted(principal, request));
      // A right may have gone while the fetch waited.
      access.require(principal, 'read', groupNamed(request.groupId));
      for (const part of result.partitions) {
        const { acquired, topicId } = part;
        if (acquired && !(acquired instanceof WeirError)) part.acquired = await shown(principal, topicId, acquired);
      }
      return result;
    },

    async positions(proceed, principal, groupId, asked) {
      access.require(principal, 'describe', groupNamed(groupId));
      const topics = await proceed(principal, groupId, asked);
      if (!asked) return topics.filter(({ name }) => maySee(parts, principal, name));
      return topics.map((topic) => {
        const position = access.refusal(principal, 'describe', topicNamed(topic.name));
        if (!position) return topic;
        return {
          ...topic,
          topicId: undefined,
          partitions: topic.partitions.map(({ partition }) => ({ partition, position })),
        };
      });
    },

    async seek(proceed, principal, groupId, topics) {
      const resource = groupNamed(groupId);
      access.require(principal, 'read', resource);
      const refusals = new Map<object, WeirError | void>();
      for (const topic of topics) {
        const refusal = access.refusal(principal, 'read', topicNamed(topic.name));
        const to = { at: 'offsets', offsets: topic.offsets } as const;
        refusals.set(topic, refusal ?? (await checkSeek(parts, principal, topic.name, to).catch(asRefusal)));
      }
      const outcomes = await screen(
        topics,
        (topic) => refusals.get(topic) ?? undefined,
        (allowed) => proceed(principal, groupId, allowed),
      );
      forEachDone(topics, outcomes, ({ name: topic, offsets }) => {
        const details = { offsets: offsets.map((each) => ({ topic, ...each })) };
        access.audit(principal, { action: 'group.seek', resource, details });
      });
      return outcomes;
    },

    async forget(proceed, principal, groupId, names) {
      const resource = groupNamed(groupId);
      access.require(principal, 'delete', resource);
      const outcomes = await screen(
        names,
        (name) => access.refusal(principal, 'read', topicNamed(name)),
        (allowed) => proceed(principal, groupId, allowed),
      );
      forEachDone(names, outcomes, (name) =>
        access.audit(principal, { action: 'group.delete-offsets', resource, details: { topics: [name] } }),
      );
      return outcomes;
    },
  });
}
