/** Topics that come from another cluster with their offsets, and may go back. Any broker answers. */
import type { ImportRow, TopicRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid } from '#runtime/errors';
import { randomId } from '#runtime/random';
import type { Access } from '../access/access.ts';
import { CLUSTER, topicNamed } from '../access/model.ts';
import { spreadNews } from '../cluster/news.ts';
import type { BrokerContext } from '../context.ts';
import type { Groups } from '../groups/groups.ts';
import type { Principal } from '../principal.ts';
import { type Packed, type Remote, pack, unwrap } from '../routing/forwarding.ts';
import { allPartitions } from '../routing/partitions.ts';
import type { Routing } from '../routing/routing.ts';
import { endOfBatches } from '../topics/committed-log.ts';
import { withTimeout } from '../topics/deadline.ts';
import { requireTopic } from '../topics/lookup.ts';
import { asRefusal } from '../topics/outcome.ts';
import type { Topics } from '../topics/topics.ts';
import { type Delivery, type Ends, ImportOwner, type Place } from './owner.ts';
import { type ImportedPositions, Positions, type TopicReader } from './positions.ts';
import { type Advance, type NewImport, checkOffsets, draftAdvance, draftBeginning, requireImport } from './stages.ts';

export type Import = ImportRow & { topic: string };

export interface BatchRead {
  partition: number;
  offset: number;
  maxBytes: number;
  isolation: 'uncommitted' | 'committed-data';
}

export interface Batches {
  batches: Buffer;
  nextOffset: number;
}

function answerEach<Question, Answer>(
  questions: readonly Question[],
  answer: (question: Question) => Promise<Answer>,
): Promise<Packed<Answer>[]> {
  return Promise.all(questions.map(async (question) => pack<Answer>(await answer(question).catch(asRefusal))));
}

export class Imports {
  private readonly positions: Positions;
  private readonly appendThere: Remote<(Place & Delivery)[], Packed<null>[]>;
  private readonly measureThere: Remote<Place[], Packed<Ends>[]>;
  private readonly readThere: Remote<(Place & BatchRead)[], Packed<Batches>[]>;
  private readonly access: Access;
  private readonly routing: Routing;

  constructor(
    private readonly context: BrokerContext,
    { access, topics, groups, routing }: { access: Access; topics: Topics; groups: Groups; routing: Routing },
  ) {
    const { forwarding } = routing;
    const owner = new ImportOwner(context, (shardId) => topics.openPartition(shardId));
    this.access = access;
    this.routing = routing;
    this.positions = new Positions(context, groups, routing);
    this.appendThere = forwarding.serve('importBatches', (_, deliveries, signal) =>
      answerEach(deliveries, (delivery) => owner.append(delivery, delivery, signal)),
    );
    this.measureThere = forwarding.serve('measureImport', async (_, places, signal) => {
      // An end is final only if its owner knew that the topic is closed.
      await this.catchUp(signal);
      return answerEach(places, (place) => owner.measure(place, signal));
    });
    this.readThere = forwarding.serve('readBatches', (principal, reads, signal) =>
      answerEach(reads, async (read) => {
        const { isolation, maxBytes, offset } = read;
        const request = { reads: [read], isolation, maxBytes, minBytes: 0, maxWaitMs: 0, signal };
        const { batches, nextOffset } = unwrap((await topics.fetch(principal, request))[0]!);
        return { batches, nextOffset: nextOffset ?? (batches.length === 0 ? offset : endOfBatches(batches)) };
      }),
    );
  }

  async begin(principal: Principal, request: NewImport, signal: AbortSignal): Promise<void> {
    this.authorize(principal);
    const { context } = this;
    const fresh = { id: randomId(context.runtime.random), nowMs: context.runtime.clock.nowMs() };
    await this.change((draft, view) => draftBeginning({ context, draft, view }, request, fresh), signal);
    const details = { sourceClusterId: request.sourceClusterId };
    this.access.audit(principal, { action: 'import.begin', resource: topicNamed(request.topic), details });
  }

  /** By name. */
  async list(principal: Principal, signal: AbortSignal): Promise<Import[]> {
    this.authorize(principal);
    await this.catchUp(signal);
    const { view } = this.context.metadata;
    const imports = [...view.imports.all()].map((row) => ({ ...row, topic: requireTopic(view, row).name }));
    return imports.sort((a, b) => (a.topic < b.topic ? -1 : 1));
  }

  async describe(principal: Principal, name: string, signal: AbortSignal): Promise<Import & { partitions: Ends[] }> {
    this.authorize(principal);
    await this.catchUp(signal);
    const topic = await this.find(principal, name, signal);
    const row = requireImport(this.context.metadata.view, topic);
    const places = allPartitions(topic).map((partition) => ({ topic: { id: topic.id }, partition }));
    const ends = await this.routing.partitions.ask(principal, this.measureThere, places, { signal });
    return { ...row, topic: name, partitions: ends.map((each) => unwrap(each)) };
  }

  /** Resolves once all are safe. If it rejects, any may have been appended. */
  async append(
    principal: Principal,
    deliveries: readonly (Delivery & { topic: string; partition: number })[],
    signal: AbortSignal,
  ): Promise<void> {
    this.authorize(principal);
    const placed: (Place & Delivery)[] = [];
    for (const delivery of deliveries) {
      checkOffsets([delivery.fromOffset, delivery.startOffset]);
      placed.push({ ...delivery, topic: { id: (await this.find(principal, delivery.topic, signal)).id } });
    }
    for (const outcome of await this.routing.partitions.ask(principal, this.appendThere, placed, { signal })) {
      unwrap(outcome);
    }
  }

  async read(principal: Principal, name: string, read: BatchRead, signal: AbortSignal): Promise<Batches> {
    const { id } = await this.find(principal, name, signal);
    const reads = [{ ...read, topic: { id } }];
    return unwrap((await this.routing.partitions.ask(principal, this.readThere, reads, { signal }))[0]!);
  }

  async storePositions(
    principal: Principal,
    groupId: string,
    request: ImportedPositions,
    signal: AbortSignal,
  ): Promise<'stored' | 'in-use'> {
    await this.find(principal, request.topic, signal);
    return this.positions.store({ principal, groupId, signal }, request);
  }

  async readersOf(principal: Principal, name: string, signal: AbortSignal): Promise<TopicReader[]> {
    return this.positions.readersOf(principal, await this.find(principal, name, signal), signal);
  }

  async advance(principal: Principal, name: string, advance: Advance, signal: AbortSignal): Promise<void> {
    const { id, stage, partitions } = await this.describe(principal, name, signal);
    if (stage === 'copying' && advance.stage === 'open') checkLevel(partitions, advance.sourceEndOffsets);
    await this.change((draft, view) => draftAdvance(draft, view, requireTopic(view, { id }), advance), signal);
    this.access.audit(principal, { action: `import.${advance.stage}`, resource: topicNamed(name), details: {} });
  }

  /** Imports write any offset of any topic and group, so they are for those who may alter the cluster. */
  private authorize(principal: Principal): void {
    this.access.require(principal, 'alter', CLUSTER);
  }

  private async find(principal: Principal, name: string, signal: AbortSignal): Promise<TopicRow> {
    this.authorize(principal);
    const topic = await this.routing.partitions.find(principal, name, { signal });
    requireImport(this.context.metadata.view, topic);
    return topic;
  }

  private async catchUp(stop: AbortSignal): Promise<void> {
    const { runtime, metadata, directory } = this.context;
    if (directory.nodes().length < 2) return;
    await withTimeout({ clock: runtime.clock, stop }, (signal) => metadata.catchUp(signal));
  }

  private async change(decide: (draft: Draft, view: View) => void, stop: AbortSignal): Promise<void> {
    const { runtime, metadata } = this.context;
    await withTimeout({ clock: runtime.clock, stop }, (signal) => metadata.change(decide, { signal }));
    await spreadNews(this.context);
  }
}

/** No coordinator here would ever end an imported transaction. */
function checkLevel(partitions: readonly Ends[], sourceEndOffsets: readonly number[]): void {
  partitions.forEach(({ endOffset, stableOffset }, partition) => {
    const wanted = sourceEndOffsets[partition] ?? endOffset;
    if (endOffset !== wanted) {
      throw invalid(
        'INVALID_REQUEST',
        `Partition ${partition} ends at ${endOffset} on Weir, and ${wanted} at the source`,
      );
    }
    if (stableOffset < endOffset) {
      throw invalid('INVALID_REQUEST', `Partition ${partition} has an open transaction at offset ${stableOffset}`);
    }
  });
}
