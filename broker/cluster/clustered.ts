import { joinPresence } from '#metadata/etcd/presence';
import type { Etcd, Presence } from '#metadata/etcd/types';
import type { IncarnationRow, SegmentRow } from '#metadata/rows';
import type { View } from '#metadata/types';
import { present } from '#runtime/assert';
import { sleep } from '#runtime/clock';
import { crc32c } from '#runtime/crc32c';
import { kindOf, WeirError } from '#runtime/errors';
import { formatAddress } from '#runtime/network';
import { persist, Tasks } from '#runtime/tasks';
import { Condition } from '#runtime/waiting';
import { uploaderOf } from '../streams/uploads.ts';
import { NO_MIRROR } from '../streams/wal-writer.ts';
import { Balancer } from './balancer.ts';
import { Controller } from './controller.ts';
import type { Holder } from './holder.ts';
import { logOptionsFor } from './incarnation.ts';
import type { Cluster, Ground, Member, Membership } from './membership.ts';
import { MirrorCopies } from './mirror/copies.ts';
import { MirrorKeeper } from './mirror/keeper.ts';
import { Mover } from './mover.ts';
import { PeerCalls } from './peers/calls.ts';
import { type Credentials, refusersOf } from './peers/handshake.ts';
import type { PeerListener } from './peers/listener.ts';
import { draftTakeovers, holdsUnflushed, takers } from './placement.ts';

const CONTACT_CHECK_MS = 250;
/** All mirror copies on a broker may take this many times its own WAL's size. */
const COPIES_BUDGET = 2;

export interface ClusterOptions {
  etcd: Etcd;
  /** What peers prove to each other. */
  secret: string;
  peers: PeerListener;
}

/** What `createBroker` needs to be one of a cluster. Etcd and the listener stay the caller's to close. */
export function clusterOf(options: ClusterOptions): Cluster {
  return { etcd: options.etcd, membership: (ground) => new ClusterMembership(ground, options) };
}

/** One broker among several: it holds a lease, keeps a mirror, is one for others, and takes over from the fenced. */
class ClusterMembership implements Membership {
  readonly mode = 'cluster';
  readonly safety = NO_MIRROR;
  readonly calls: PeerCalls;
  readonly duties = {
    isMine: (segment: SegmentRow) => this.upkeeperOf(segment) === this.incarnationId,
    isCollector: () => this.controller() === this.incarnationId,
  };

  private readonly tasks: Tasks;
  private readonly credentials: Credentials;
  private readonly copies: MirrorCopies;
  private readonly closers: (() => void)[] = [];
  private incarnationId = 0;
  private presence: Presence | undefined;
  private joined: { member: Member; mover: Mover } | undefined;
  private stopping: Promise<void> | undefined;

  constructor(
    private readonly ground: Ground,
    private readonly options: ClusterOptions,
  ) {
    const { runtime, metadata, folder, settings } = ground;
    this.tasks = new Tasks(runtime);
    this.credentials = { clusterId: metadata.clusterId, secret: options.secret };
    this.calls = new PeerCalls(runtime, this.credentials, settings);
    const { fileBytes, cacheBytes } = logOptionsFor(settings);
    this.copies = new MirrorCopies({
      tasks: this.tasks,
      metadata,
      folder,
      logOptions: { fileBytes, cacheBytes: cacheBytes / 4 },
      budgetBytes: COPIES_BUDGET * settings.walBytes,
    });
  }

  alive(): ReadonlySet<number> | undefined {
    return this.presence?.steadySinceMs === undefined ? undefined : this.presence.alive();
  }

  controller(): number | undefined {
    return this.presence?.controller();
  }

  predecessors(view: View): IncarnationRow[] {
    const [twin] = this.twins(view);
    if (twin) {
      const where = formatAddress(twin.endpoints.kafka);
      throw new WeirError('invalid', `broker ${twin.nodeId} is already running, at ${where}: choose another --node-id`);
    }
    const { folder, settings } = this.ground;
    return [...view.incarnations.all()].filter(
      (row) => row.state === 'live' && (row.walId === folder.id || row.nodeId === settings.nodeId),
    );
  }

  async apply(incarnationId: number, signal: AbortSignal): Promise<void> {
    const { runtime, metadata, settings } = this.ground;
    const { leaseMs } = settings.tuning;
    this.incarnationId = incarnationId;
    this.presence = await joinPresence({ runtime, etcd: this.options.etcd, incarnationId, leaseMs, signal });
    await this.checkSecret();
    // A broker that has just died with its disk still has its lease for a moment.
    const deadlineMs = runtime.clock.monotonicMs() + 2 * leaseMs;
    while (this.twins(metadata.view).length > 0 && runtime.clock.monotonicMs() < deadlineMs) {
      await sleep(runtime.clock, 50, signal);
    }
    this.options.peers.serve({
      credentials: this.credentials,
      calls: (channel) => this.calls.answer(channel),
      mirror: (channel) => this.copies.converse(channel),
    });
  }

  async join(member: Member, signal: AbortSignal): Promise<void> {
    const { tasks, calls, credentials, incarnationId, ground } = this;
    const { runtime, metadata, settings } = ground;
    const { leaseMs, balanceIntervalMs: intervalMs } = settings.tuning;
    const { shards, writer } = member.engine;
    const presence = present(this.presence, 'the lease');
    const parts = { ...ground, tasks, shards, incarnationId, liveness: this };

    const keeper = new MirrorKeeper({ ...parts, writer, credentials, self: member.self });
    const mover = new Mover(parts);
    this.joined = { member, mover };
    this.closers.push(mover.close);
    new Controller({ ...parts, presence, leaseMs });
    new Balancer({ ...parts, calls, intervalMs });
    this.afterEachChange('taking over', (stop) => this.takeOver(member.holder, stop));
    this.afterEachChange('freeing mirror copies', async (stop) => {
      calls.keepOnly(
        [...metadata.view.incarnations.all()].flatMap((row) => (row.state === 'live' && row.endpoints.peer) || []),
      );
      await this.copies.release(stop);
      await member.holder.tidy(stop);
    });
    tasks.every('checking contact', CONTACT_CHECK_MS, () => {
      const heardAtMs = Math.max(presence.heardAtMs, keeper.heardAtMs);
      const live = metadata.view.incarnations.get(incarnationId)?.state === 'live';
      shards.inContact = live && runtime.clock.monotonicMs() - heardAtMs < 2 * leaseMs;
    });
    runtime.metrics.gauge(
      { name: 'weir_mirror_held_bytes', help: 'Bytes that this broker holds as a mirror' },
      () => this.copies.heldBytes,
    );
    await metadata.change(draftTakeovers, { signal });
  }

  closeCopy(name: string): Promise<void> {
    return this.copies.close(name);
  }

  scrubCopy(name: string, rest: () => Promise<void>, signal: AbortSignal): Promise<boolean> {
    return this.copies.scrub(name, rest, signal);
  }

  async drain(signal: AbortSignal): Promise<void> {
    const { member, mover } = present(this.joined, 'the membership');
    const { shards } = member.engine;
    const { metadata } = this.ground;
    if (!metadata.view.incarnations.get(this.incarnationId)?.draining) {
      await metadata.change((draft) => draft.patch('incarnations', [this.incarnationId], { draining: true }), {
        signal,
      });
    }
    await shards.changed.until(() => shards.current && !mover.moving && mover.due().length === 0, signal);
  }

  mayRetire(view: View): boolean {
    const { id } = this.ground.folder;
    return [...view.incarnations.all()].every((row) => {
      const needed = holdsUnflushed(row) && [row.walId, row.mirror?.walId].includes(id);
      return !needed || row.id === this.incarnationId || row.damagedWalIds.includes(id);
    });
  }

  stop(): Promise<void> {
    return (this.stopping ??= (async () => {
      this.options.peers.stopServing();
      this.calls.close();
      for (const close of this.closers) close();
      await this.tasks.stop();
      await Promise.all([this.copies.closeAll(), this.presence?.leave()]);
    })());
  }

  /** A broker with another secret would own partitions, but could neither have a mirror nor be one. */
  private async checkSecret(): Promise<void> {
    const { runtime, metadata, folder } = this.ground;
    const peers = [...metadata.view.incarnations.all()].flatMap(({ id, state, nodeId, walId, endpoints }) => {
      const isOther = state === 'live' && walId !== folder.id && this.presence?.alive().has(id);
      return isOther && endpoints.peer ? { nodeId, address: endpoints.peer } : [];
    });
    const [peer] = await refusersOf(runtime, this.credentials, peers);
    if (!peer) return;
    const who = `broker ${peer.nodeId} at ${formatAddress(peer.address)}`;
    throw new WeirError('invalid', `${who} refuses this broker's --cluster-secret: give all brokers the same one`);
  }

  /** Live brokers with this node id on another disk. */
  private twins(view: View): IncarnationRow[] {
    const { folder, settings } = this.ground;
    return [...view.incarnations.all()].filter(
      ({ id, state, nodeId, walId }) =>
        state === 'live' && nodeId === settings.nodeId && walId !== folder.id && this.presence?.alive().has(id),
    );
  }

  /** A segment is looked after by the broker that uploaded it, or else by one chosen by its key. */
  private upkeeperOf({ id: key }: SegmentRow): number | undefined {
    const rows = takers(this.ground.metadata.view);
    const uploader = uploaderOf(key);
    return (rows.find((row) => row.id === uploader) ?? rows[crc32c(Buffer.from(String(uploader))) % rows.length])?.id;
  }

  /** Runs `work` now, and again whenever the replica has changed since its last start. */
  private afterEachChange(name: string, work: (signal: AbortSignal) => Promise<void>): void {
    const changed = new Condition();
    let due = true;
    this.closers.push(
      this.ground.metadata.onChange((changes) => {
        due ||= changes.some((change) => change.table === 'incarnations');
        changed.notify();
      }),
    );
    this.tasks.every(name, 0, async (signal) => {
      await changed.until(() => due, signal);
      due = false;
      await persist(this.ground.runtime, { name, signal }, () => work(signal));
    });
  }

  private async takeOver(holder: Holder, signal: AbortSignal): Promise<void> {
    const { runtime, metadata, folder } = this.ground;
    for (const row of holder.recoverable().filter(({ damagedWalIds }) => !damagedWalIds.includes(folder.id))) {
      try {
        await holder.recover(row, signal);
      } catch (error) {
        if (kindOf(error) !== 'corrupt') throw error;
        runtime.log.error({ nodeId: row.nodeId, err: error }, 'the copy of a fenced broker is damaged');
        await metadata.change(
          (draft, view) => {
            const damaged = view.incarnations.get(row.id)?.damagedWalIds;
            if (damaged) draft.patch('incarnations', [row.id], { damagedWalIds: [...damaged, folder.id] });
          },
          { signal },
        );
      }
      await metadata.change(draftTakeovers, { signal });
    }
  }
}
