/**
 * Erasing one key from a topic: what a gateway may ask. An erasure is a row in the metadata, so any broker starts or
 * describes one, and every broker does its own part. The key itself is never stored or logged.
 */
import type { ErasureRow } from '#metadata/rows';
import type { ObjectStore } from '#objectstore/store';
import { digestKey } from '#protocol/key-map';
import { invalid, kindOf, messageOf, retriable } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { Tasks } from '#runtime/tasks';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { withTimeout } from '../topics/deadline.ts';
import { requireTopic } from '../topics/lookup.ts';
import { Eraser, type EraserParts } from './eraser.ts';
import { deadLetterTopicsOf, targetsOf } from './stages.ts';

const MAX_KEY_BYTES = MiB;
const MAX_UNFINISHED = 1000;
/** Finished erasures can be described until this many later ones have finished. */
const MAX_FINISHED = 1000;
const SALT_BYTES = 16;

export interface Erasure extends Pick<
  ErasureRow,
  'id' | 'stage' | 'topics' | 'erasedRecords' | 'warnings' | 'problem'
> {
  /** In the present stage. */
  partitionsLeft: number;
}

function erasureOf({ id, stage, topics, erasedRecords, warnings, problem, targets }: ErasureRow): Erasure {
  return { id, stage, topics, erasedRecords, warnings, problem, partitionsLeft: targets.length };
}

export class Erasures {
  private readonly tasks: Tasks;
  private readonly eraser: Eraser;

  constructor(
    private readonly context: BrokerContext,
    private readonly store: ObjectStore,
    parts: EraserParts,
  ) {
    this.tasks = new Tasks(context.runtime);
    this.eraser = new Eraser(context, parts);
    context.runtime.metrics.gauge(
      { name: 'weir_erasures_unfinished', help: 'Erasures in the cluster that are not done yet.' },
      () => this.eraser.unfinished().length,
    );
  }

  stop(): Promise<void> {
    this.eraser.stop();
    return this.tasks.stop();
  }

  /** Resolves once the erasure is durable. It covers every record of the key that was acknowledged before the call. */
  async start(_principal: Principal, { topic: name, key }: { topic: string; key: Buffer }): Promise<Erasure> {
    if (key.length > MAX_KEY_BYTES) {
      throw invalid('INVALID_REQUEST', `The key has ${key.length} bytes; the limit is ${MAX_KEY_BYTES}`);
    }
    const { metadata, runtime } = this.context;
    const salt = runtime.random.bytes(SALT_BYTES);
    const secret = {
      salt: salt.toString('hex'),
      keyDigest: Buffer.from(digestKey(salt, key), 'binary').toString('hex'),
    };
    const warnings = await this.within((signal) => this.bucketWarnings(signal));
    return this.within((signal) =>
      metadata.change(
        (draft, view) => {
          const topic = requireTopic(view, name);
          const finished = [...view.erasures.all()].flatMap(({ id, stage }) => (stage === 'done' ? id : []));
          if (view.erasures.size - finished.length >= MAX_UNFINISHED) {
            throw retriable(
              'THROTTLING_QUOTA_EXCEEDED',
              `${MAX_UNFINISHED} erasures are under way, which is the limit`,
            );
          }
          draft.delete('erasures', finished.sort((a, b) => a - b).slice(0, -MAX_FINISHED));
          const row: ErasureRow = {
            id: draft.allocate('erasure', 1),
            stage: 'records',
            ...secret,
            topics: [name],
            deadLetterTopics: deadLetterTopicsOf(view, [name]),
            targets: targetsOf([topic]),
            erasedRecords: 0,
            scrubbedBy: [],
            unscrubbedNodeIds: [...new Set([...view.incarnations.all()].map(({ nodeId }) => nodeId))],
            warnings,
            problem: null,
          };
          draft.put('erasures', row);
          return erasureOf(row);
        },
        { signal },
      ),
    );
  }

  async describe(_principal: Principal, id: number): Promise<Erasure> {
    const { metadata } = this.context;
    if (!metadata.view.erasures.get(id)) await this.within((signal) => metadata.catchUp(signal));
    const row = metadata.view.erasures.get(id);
    if (!row) throw invalid('RESOURCE_NOT_FOUND', `There is no erasure ${id}`);
    return erasureOf(row);
  }

  private async bucketWarnings(signal: AbortSignal): Promise<string[]> {
    const { store } = this;
    const remedy = 'deleted objects stay as old versions until a lifecycle rule or you remove them';
    try {
      return (await store.isVersioned?.({ signal })) ? [`The bucket ${store.location} is versioned: ${remedy}.`] : [];
    } catch (error) {
      if (kindOf(error) === 'bug') throw error;
      return [`Cannot tell whether the bucket is versioned (${messageOf(error)}). If it is, ${remedy}.`];
    }
  }

  private within<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withTimeout({ clock: this.context.runtime.clock, stop: this.tasks.signal }, work);
  }
}
