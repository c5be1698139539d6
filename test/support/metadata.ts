import type { Etcd } from '#metadata/etcd/types';
import { type MetadataOptions, openMetadata } from '#metadata/open-metadata';
import type { IncarnationRow, SegmentRow, ShardRow } from '#metadata/rows';
import type { ChangeOptions, Metadata } from '#metadata/types';
import { restoreMetadata } from '#metadata/restore';
import { SimulatedEtcd } from '../simulation/world/etcd.ts';
import type { Process } from '../simulation/world/machine.ts';
import { World } from '../simulation/world/world.ts';

export function openOn({ runtime, store }: Process, options: Partial<MetadataOptions> & { etcd?: Etcd } = {}) {
  return openMetadata({ runtime, store, replicaPath: ':memory:', snapshotEveryEntries: 1000, ...options });
}

/** Adds a word to a list kept in one setting. The list then shows what landed, how often, and in which order. */
export function say(metadata: Metadata, word: string, options?: ChangeOptions): Promise<void> {
  return metadata.change(
    (draft) => draft.put('settings', { id: 'words', value: [...words(metadata), word].join(' ') }),
    options,
  );
}

export function words({ view }: Metadata): string[] {
  return view.settings.get('words')?.value.split(' ') ?? [];
}

export async function sayMany(metadata: Metadata, count: number): Promise<string[]> {
  const said = Array.from({ length: count }, (_, at) => `w${at}`);
  for (const word of said) await say(metadata, word);
  return said;
}

export function shardRow(id: number, fields: Partial<ShardRow> = {}): ShardRow {
  const place = { owner: 0, epoch: 0, targetNodeId: null, heldUntilMs: 0, exposed: false };
  return {
    id,
    topicId: 'Zm9vYmFyZm9vYmFyZm9vYg',
    number: id,
    ...place,
    logStart: 0,
    journalStart: 0,
    losses: [],
    compaction: null,
    ...fields,
  };
}

export function segmentRow(id: string, fields: Partial<SegmentRow> = {}): SegmentRow {
  return {
    id,
    sizeBytes: 1,
    level: 0,
    createdAtMs: 0,
    firstStreamId: 0,
    lastStreamId: 0,
    ranges: Buffer.from(id),
    ...fields,
  };
}

/** Registers a live incarnation and acts in its name. */
export async function incarnate(metadata: Metadata): Promise<number> {
  const row: Omit<IncarnationRow, 'id'> = {
    nodeId: 1,
    zone: null,
    endpoints: { kafka: { host: 'a', port: 9092 }, grpc: null, http: null, peer: null },
    walId: 'wal',
    mode: 'cluster',
    state: 'live',
    draining: false,
    mirror: null,
    mirrorEpoch: 0,
    damagedWalIds: [],
    committedPosition: 0,
    uploadFloor: 0,
    formats: {},
  };
  const id = await metadata.change((draft) => {
    const id = draft.allocate('incarnation', 1);
    draft.put('incarnations', { ...row, id });
    return id;
  });
  metadata.actAs(id);
  return id;
}

/** The error that `work` fails with. */
export function failureOf(work: Promise<unknown>) {
  return work.then(
    () => Promise.reject(new Error('it succeeded')),
    (error) => ({ kind: error.kind, message: error.message }),
  );
}

/** A world with an etcd, and a way to start cluster members in it. */
export function etcdWorld(seed = 1) {
  const world = new World(seed);
  const etcd = new SimulatedEtcd(world.scheduler, world.random.fork());
  const start = (host: string) => {
    const process = world.machine(host).start();
    return { process, runtime: process.runtime, store: process.store, etcd: etcd.attach(process.life) };
  };
  return {
    world,
    etcd,
    start,
    async open(host: string, options: Partial<MetadataOptions> = {}) {
      const { process, etcd } = start(host);
      return Object.assign(await openOn(process, { etcd, ...options }), { process });
    },
    restore: () => restoreMetadata(start('operator')),
  };
}
