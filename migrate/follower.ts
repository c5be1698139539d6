/** Keeps topics and their groups' positions in step with Kafka, in rounds. Every failure or change starts a new round. */
import { setTimeout as delay } from 'node:timers/promises';
import { RpcError } from '#proto/connection';
import { messageOf } from '#runtime/errors';
import { checkContinuity, isBroken, originOf } from './continuity.ts';
import { Copier, type Track } from './copier.ts';
import { readConfigs } from './kafka/configs.ts';
import { readGroups } from './kafka/groups.ts';
import type { Layout, SourceTopic } from './kafka/source.ts';
import { importPositions } from './positions.ts';
import { type Sides, isPassing, say, sum } from './sides.ts';
import { type Imported, method } from './target.ts';

const RETRY_MS = 250;
const LOOK_INTERVAL_MS = 1000;
const POSITIONS_INTERVAL_MS = 3000;
/** A new leader's end, or a broker's list of topics, may be behind for a moment. A break must last this long. */
const CONFIRMATION_MS = 2000;
const CHANGED = new Error('something has changed');

export interface TopicProgress {
  topic: string;
  state: 'copying' | 'cut over' | 'stopped';
  /** In offsets. Undefined until it is known. */
  lag: number | undefined;
  problem?: string;
}

function shapeOf({ id, partitions }: SourceTopic): string {
  return `${id} ${partitions.length}`;
}

export class Follower {
  readonly copier: Copier;
  readonly topics = new Map<string, TopicProgress>();
  /** When the first round began to copy. */
  copyingSinceMs: number | undefined;
  private tracks = new Map<string, Track[]>();
  private readonly shapes = new Map<string, string>();
  private readonly suspectSinceMs = new Map<string, number>();
  /** The positions that Weir has been given, by group and topic. */
  private readonly given = new Map<string, string>();
  private lastComplaint = '';

  constructor(
    private readonly sides: Sides,
    names: readonly string[],
    bytesPerSecond: number,
  ) {
    for (const topic of names) this.topics.set(topic, { topic, state: 'copying', lag: undefined });
    this.copier = new Copier(sides, bytesPerSecond, (topic, problem) => this.stop(topic, problem));
  }

  progress(): TopicProgress[] {
    for (const [topic, tracks] of this.tracks) {
      const lags = tracks.map(
        (track) => track.sourceEndOffset - Math.max(track.copiedOffset, track.dueStartOffset ?? 0),
      );
      const isStarted = tracks.every(({ dueStartOffset }) => dueStartOffset === undefined);
      this.topics.get(topic)!.lag = Math.max(sum(lags), isStarted ? 0 : 1);
    }
    return [...this.topics.values()];
  }

  /** Resolves when `stop` aborts, or no topic is left to copy. */
  async run(stop: AbortSignal): Promise<void> {
    while (!stop.aborted && this.copying().length > 0) {
      const round = new AbortController();
      const end = (): void => round.abort(CHANGED);
      stop.addEventListener('abort', end);
      try {
        await this.prepare();
        this.copyingSinceMs ??= performance.now();
        const copying = this.copier.run([...this.tracks.values()].flat(), round);
        await Promise.all([copying, this.watch(round.signal).catch((error) => round.abort(error))]);
        if (round.signal.reason !== CHANGED) throw round.signal.reason;
      } catch (error) {
        // Weir refuses batches for a topic that has been cut over or deleted meanwhile, which the next round finds.
        const mayPass = isPassing(error) || (error instanceof RpcError && (await this.hasChanged().catch(isPassing)));
        if (!mayPass) throw error;
        this.complain(`${error instanceof RpcError ? 'Weir: ' : ''}${messageOf(error)}; trying again`);
        await delay(RETRY_MS);
      } finally {
        stop.removeEventListener('abort', end);
      }
    }
  }

  async copyPositions(): Promise<void> {
    for (const group of await readGroups(this.sides.source)) {
      for (const [topic, positions] of group.positions) {
        const endOffsets = this.tracks.get(topic)?.map(({ copiedOffset }) => copiedOffset);
        if (!endOffsets) continue;
        const key = JSON.stringify([group.id, topic]);
        const offsets = positions.map(({ partition, offset }) => Math.min(offset, endOffsets[partition] ?? 0)).join();
        if (this.given.get(key) === offsets) continue;
        await importPositions(this.sides.target, group, { topic, endOffsets, exact: false });
        this.given.set(key, offsets);
      }
    }
  }

  private copying(): string[] {
    return [...this.topics.values()].flatMap(({ topic, state }) => (state === 'copying' ? topic : []));
  }

  private stop(topic: string, problem: string): void {
    Object.assign(this.topics.get(topic)!, { state: 'stopped', problem });
    say(`${topic} has stopped: ${problem}`);
  }

  private complain(text: string): void {
    if (text !== this.lastComplaint) say(text);
    this.lastComplaint = text;
  }

  private async prepare(): Promise<void> {
    const imports = await this.sides.target.imports();
    const layout = await this.sides.source.layout(this.copying());
    const tracks = new Map<string, Track[]>();
    for (const topic of this.copying()) {
      const imported = imports.get(topic);
      if (imported && imported.stage !== 'copying') {
        Object.assign(this.topics.get(topic)!, { state: 'cut over', lag: 0 });
        say(`${topic} has been cut over`);
      } else if (!imported && this.shapes.has(topic)) {
        this.stop(topic, 'it was deleted on Weir');
      } else {
        await this.prepareTopic(topic, imported, layout).then(
          (prepared) => (tracks.set(topic, prepared), this.suspectSinceMs.delete(topic)),
          (error) => this.setAside(topic, error),
        );
      }
    }
    this.tracks = tracks;
  }

  /** Leaves a topic out of this round, and for good if its trouble is not one that passes. */
  private setAside(topic: string, error: unknown): void {
    this.topics.get(topic)!.lag = undefined;
    if (isPassing(error)) return this.complain(`${topic}: ${messageOf(error)}; trying again`);
    if (!this.suspectSinceMs.has(topic)) this.suspectSinceMs.set(topic, performance.now());
    const isConfirmed = performance.now() - this.suspectSinceMs.get(topic)! >= CONFIRMATION_MS;
    if (isConfirmed || !isBroken(error)) this.stop(topic, messageOf(error));
  }

  private async prepareTopic(topic: string, imported: Imported | undefined, layout: Layout): Promise<Track[]> {
    const { source, target } = this.sides;
    const fresh = { topic, stage: 'copying', sourceClusterId: layout.clusterId, sourceTopicId: '' } as const;
    const origin = originOf(imported ?? fresh, layout);
    let copy = imported && (await target.describe(topic));
    if (!copy || copy.partitions.length < origin.partitions.length) {
      const startOffsets = (await source.offsets(origin.partitions, 'start')).map(BigInt);
      const configs = copy ? {} : (await readConfigs(source, topic)).carried;
      const sourceTopicId = imported?.sourceTopicId ?? origin.id;
      await target.call(method.beginImport, { ...fresh, sourceTopicId, startOffsets, configs });
      copy = await target.describe(topic);
    }
    this.shapes.set(topic, shapeOf(origin));
    const { partitions, startOffsets } = copy;
    const ends = await checkContinuity(this.sides, copy, origin);
    return origin.partitions.map((partition, at): Track => {
      const { startOffset, endOffset } = partitions[at]!;
      const start = endOffset === 0 ? ends[at]!.startOffset : startOffsets[at]!;
      return {
        ...{ ...partition, offset: endOffset || start, sentOffset: endOffset, copiedOffset: endOffset },
        dueStartOffset: start > startOffset ? start : undefined,
        sourceEndOffset: ends[at]!.endOffset,
      };
    });
  }

  /** Copies positions now and then, and throws once a new round is needed. */
  private async watch(signal: AbortSignal): Promise<void> {
    for (let positionsDueMs = 0; this.copying().length > 0;) {
      await delay(LOOK_INTERVAL_MS, undefined, { signal });
      if (this.tracks.size < this.copying().length || (await this.hasChanged())) break;
      if (performance.now() < positionsDueMs) continue;
      await this.copyPositions().catch((error: unknown) => this.complain(`groups' offsets: ${messageOf(error)}`));
      positionsDueMs = performance.now() + POSITIONS_INTERVAL_MS;
    }
    throw CHANGED;
  }

  private async hasChanged(): Promise<boolean> {
    const names = [...this.tracks.keys()];
    const [imports, { topics }] = await Promise.all([this.sides.target.imports(), this.sides.source.layout(names)]);
    return names.some((name) => {
      const origin = topics.get(name);
      return imports.get(name)?.stage !== 'copying' || !origin || shapeOf(origin) !== this.shapes.get(name);
    });
  }
}
