import { sleep } from '#runtime/clock';
import { Condition } from '#runtime/waiting';
import type { LogOptions } from '#wal/types';
import type { BrokerSettings } from '../settings.ts';
import { Engine, segmentBytesFor } from '../streams/engine.ts';
import { Uploads } from '../streams/uploads.ts';
import { ReplicaDirectory } from './directory.ts';
import { Holder } from './holder.ts';
import { ownLogName, parseLogName } from './log-names.ts';
import type { Ground, Membership } from './membership.ts';
import { register, reserveIncarnation, watchFence } from './registration.ts';

const PAGE_BYTES = 4096;
const SCRUB_LOOK_MS = 200;

/** One start of a broker, registered and serving its shards. */
export interface Incarnation {
  readonly id: number;
  readonly engine: Engine;
  readonly directory: ReplicaDirectory;
  /** Resolves once nothing that is in the WAL folder by now, or cached of segments that are gone, is left. */
  readonly scrub: (signal: AbortSignal) => Promise<void>;
  /** Hands over, flushes, and records that this WAL holds nothing that anybody needs. */
  retire(signal: AbortSignal): Promise<void>;
}

/** `onStop` is given what must run, last first, when the broker stops or fails to start. */
export async function startIncarnation(
  ground: Ground,
  {
    membership,
    signal,
    onStop,
  }: { membership: Membership; signal: AbortSignal; onStop: (step: () => unknown) => void },
): Promise<Incarnation> {
  const { runtime, store, metadata, folder, settings } = ground;
  const { mode, safety, duties } = membership;

  // A lone broker that may not start must leave the bucket as it found it.
  if (mode === 'lone') membership.predecessors(metadata.view);
  const incarnationId = await reserveIncarnation({ metadata, signal });
  await membership.apply(incarnationId, signal);
  const segmentBytes = segmentBytesFor(settings);
  const log = await folder.create(ownLogName(incarnationId), logOptionsFor(settings));
  onStop(() => log.close());
  const predecessors = membership.predecessors.bind(membership);
  const self = await register({ metadata, settings, walId: folder.id, mode, predecessors, signal }, incarnationId);

  const uploads = new Uploads({ runtime, store, incarnationId });
  const engine = new Engine({ ...ground, uploads, incarnationId, log, safety, duties });
  onStop(() => engine.stop());
  const unwatchFence = watchFence(metadata, incarnationId, (error) => {
    engine.shards.inContact = false;
    runtime.fatal(error);
  });
  onStop(unwatchFence);
  const directory = new ReplicaDirectory({
    clock: runtime.clock,
    metadata,
    self,
    defaultDurability: settings.durability,
    controller: () => membership.controller(),
  });
  onStop(directory.close);

  const closeCopy = membership.closeCopy.bind(membership);
  const holder = new Holder({ ...ground, uploads, segmentBytes, incarnationId, closeCopy });
  onStop(() => membership.stop());
  await membership.join({ self, engine, holder }, signal);
  await engine.shards.changed.until(() => engine.shards.current, signal);

  async function retire(deadline: AbortSignal): Promise<void> {
    await membership.drain(deadline);
    await engine.flushForGood(deadline);
    unwatchFence();
    const changed = new Condition();
    onStop(metadata.onChange(() => changed.notify()));
    for (let retired = false; !retired;) {
      await changed.until(() => membership.mayRetire(metadata.view), deadline);
      retired = await metadata.change(
        (draft, view) => {
          if (!membership.mayRetire(view)) return false;
          draft.patch('incarnations', [incarnationId], { state: 'recovered', mirror: null });
          return true;
        },
        { signal: deadline },
      );
    }
    // Both at once: from now on any change that either makes is refused as fenced.
    await Promise.all([membership.stop(), engine.stop()]);
    await folder.remove(ownLogName(incarnationId));
  }

  async function scrub(stop: AbortSignal): Promise<void> {
    await engine.scrub(stop);
    const rest = (): Promise<void> => sleep(runtime.clock, SCRUB_LOOK_MS, stop);
    for (const name of folder.names().filter((name) => parseLogName(name) && name !== ownLogName(incarnationId))) {
      // A log that is not open is removed as soon as nobody needs it.
      while (folder.names().includes(name) && !(await membership.scrubCopy?.(name, rest, stop))) await rest();
    }
    await folder.whenQuiet();
  }

  return { id: incarnationId, engine, directory, scrub, retire };
}

/** A WAL file is whole pages, and at most a quarter of the WAL, since space is freed a file at a time. */
export function logOptionsFor({ tuning, walBytes }: BrokerSettings): LogOptions {
  const quarter = Math.max(1, Math.floor(walBytes / 4 / PAGE_BYTES)) * PAGE_BYTES;
  return { cacheBytes: tuning.tailCacheBytes, fileBytes: Math.min(tuning.walFileBytes, quarter) };
}
