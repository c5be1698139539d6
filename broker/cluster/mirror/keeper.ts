/**
 * Keeps a mirror for this incarnation's WAL. Mirrors change only by way of none: B → none → C.
 *
 * - None is proposed only once all that B's confirmations made safe is committed, and B is not relied on after that.
 * - C is relied on only once the entry that names it has settled, and only for frames appended from then on.
 */
import type { IncarnationRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import type { ObjectStore } from '#objectstore/store';
import { present } from '#runtime/assert';
import { withTimeLimit } from '#runtime/clock';
import { isTransient, messageOf } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import type { Tasks } from '#runtime/tasks';
import { Condition } from '#runtime/waiting';
import { NO_MIRROR, type WalWriter } from '#broker/streams/wal-writer';
import type { Liveness } from '../membership.ts';
import type { Channel } from '../peers/channel.ts';
import { dial, type Credentials } from '../peers/handshake.ts';
import { takers } from '../placement.ts';
import { probeBucket } from '../status.ts';
import { MirrorSender } from './sender.ts';

const TICK_MS = 100;
/** How long a mirror may be silent or behind before another is looked for. */
const PATIENCE_MS = 1500;
/** How long a broker that failed as a mirror is passed over. */
const SHUN_MS = 3000;

export interface KeeperOptions {
  runtime: Runtime;
  tasks: Tasks;
  metadata: Metadata;
  store: ObjectStore;
  writer: WalWriter;
  credentials: Credentials;
  liveness: Liveness;
  self: IncarnationRow;
}

export class MirrorKeeper {
  /** Bytes sent to mirrors of earlier epochs. */
  private readonly pastBytes = { same: 0, other: 0 };
  private current: { sender: MirrorSender; holder: IncarnationRow } | undefined;
  private readonly shunnedUntilMs = new Map<number, number>();
  private readonly ticked = new Condition();

  constructor(private readonly options: KeeperOptions) {
    const { tasks, runtime } = options;
    tasks.every('watching the mirror', TICK_MS, () => {
      this.current?.sender.tick();
      this.ticked.notify();
    });
    tasks.spawn('keeping a mirror', (signal) => this.run(signal));
    runtime.metrics.gauge({ name: 'weir_mirror_up', help: '1 while a mirror keeps up with the WAL' }, () =>
      Number(this.current?.sender.flowing ?? false),
    );
    runtime.metrics.counter(
      { name: 'weir_mirror_sent_bytes_total', help: 'WAL bytes sent to mirrors, by whether they left the zone' },
      () =>
        (['same', 'other'] as const).map((zone) => {
          const sending = this.current && this.zoneOf(this.current.holder) === zone ? this.current.sender.sentBytes : 0;
          return { labels: { zone }, value: this.pastBytes[zone] + sending };
        }),
    );
  }

  get heardAtMs(): number {
    return this.current?.sender.heardAtMs ?? -Infinity;
  }

  private async run(signal: AbortSignal): Promise<never> {
    for (;;) {
      const [holder] = this.candidates();
      const channel = holder && (await this.connect(holder));
      try {
        const mirrorEpoch = channel && (await this.name(holder, signal));
        if (mirrorEpoch) await this.serveEpoch({ holder, channel, mirrorEpoch }, signal);
      } finally {
        channel?.close('the mirror epoch has ended');
      }
      await this.ticked.next(signal);
    }
  }

  /** The brokers that could be the mirror, best first: in another zone, then the least used, then the next in turn. */
  private candidates(): IncarnationRow[] {
    const { metadata, liveness, self, runtime } = this.options;
    const nowMs = runtime.clock.monotonicMs();
    for (const [id, untilMs] of this.shunnedUntilMs) if (untilMs <= nowMs) this.shunnedUntilMs.delete(id);
    const rows = [...metadata.view.incarnations.all()];
    const rank = (row: IncarnationRow): number[] => [
      Number(this.zoneOf(row) === 'same'),
      rows.filter((other) => other.state === 'live' && other.id !== self.id && other.mirror?.walId === row.walId)
        .length,
      Number(row.nodeId < self.nodeId),
    ];
    return takers(metadata.view)
      .filter((row) => row.id !== self.id && liveness.alive()?.has(row.id) && !this.shunnedUntilMs.has(row.id))
      .map((row) => ({ row, rank: rank(row) }))
      .sort((a, b) => a.rank.map((value, at) => value - b.rank[at]!).find((difference) => difference !== 0) ?? 0)
      .map(({ row }) => row);
  }

  private zoneOf(row: IncarnationRow): 'same' | 'other' {
    return row.zone === this.options.self.zone ? 'same' : 'other';
  }

  private async connect(holder: IncarnationRow): Promise<Channel | undefined> {
    const { runtime, credentials } = this.options;
    try {
      if (holder.endpoints.peer) return await dial(runtime, credentials, holder.endpoints.peer);
    } catch (error) {
      if (!isTransient(error)) throw error;
      if (!this.current) runtime.log.warn({ nodeId: holder.nodeId, cause: messageOf(error) }, 'cannot reach a peer');
    }
    this.shun(holder);
    return undefined;
  }

  private shun(holder: IncarnationRow): void {
    this.shunnedUntilMs.set(holder.id, this.options.runtime.clock.monotonicMs() + SHUN_MS);
  }

  private get row(): IncarnationRow {
    return present(this.options.metadata.view.incarnations.get(this.options.self.id), "a live incarnation's row");
  }

  private name(holder: IncarnationRow, signal: AbortSignal): Promise<number | undefined> {
    return this.options.metadata.change(
      (draft, view) => {
        if (!takers(view).some((row) => row.id === holder.id)) return undefined;
        const mirrorEpoch = this.row.mirrorEpoch + 1;
        const mirror = { nodeId: holder.nodeId, walId: holder.walId };
        draft.patch('incarnations', [this.options.self.id], { mirror, mirrorEpoch });
        return mirrorEpoch;
      },
      { signal, lane: 'reserved' },
    );
  }

  private async serveEpoch(
    { holder, channel, mirrorEpoch }: { holder: IncarnationRow; channel: Channel; mirrorEpoch: number },
    signal: AbortSignal,
  ): Promise<void> {
    const { runtime, metadata, writer, self } = this.options;
    const sender = new MirrorSender(runtime, writer, { incarnationId: self.id, mirrorEpoch });
    this.current = { sender, holder };
    writer.rely(sender);
    sender.attach(channel);
    runtime.log.info({ nodeId: holder.nodeId }, 'mirroring the WAL');
    try {
      const cause = await this.untilUnfit(sender, holder, signal);
      runtime.log.info({ nodeId: holder.nodeId, cause }, 'dropping the mirror');
    } finally {
      writer.rely(NO_MIRROR);
      sender.disconnect('the mirror epoch has ended');
      this.pastBytes[this.zoneOf(holder)] += sender.sentBytes;
      this.current = undefined;
    }
    await writer.flush(signal);
    await metadata.change(
      (draft) => {
        if (this.row.mirrorEpoch !== mirrorEpoch) return;
        draft.patch('incarnations', [self.id], { mirror: null, mirrorEpoch: mirrorEpoch + 1 });
      },
      { signal, lane: 'reserved' },
    );
  }

  /** Resolves, with the cause, once the mirror should go and can: giving it up during an outage would stop all writes. */
  private async untilUnfit(sender: MirrorSender, holder: IncarnationRow, signal: AbortSignal): Promise<string> {
    for (;;) {
      await this.ticked.next(signal);
      const cause = this.complaint(sender, holder);
      if (cause && (await this.canChange()) && this.complaint(sender, holder)) return cause;
      const channel = sender.connected ? undefined : await this.connect(holder);
      if (channel) sender.attach(channel);
    }
  }

  private complaint(sender: MirrorSender, holder: IncarnationRow): string | undefined {
    const { metadata, runtime } = this.options;
    const row = metadata.view.incarnations.get(holder.id);
    if (row?.state !== 'live') return 'it has stopped';
    if (row.draining) return 'it is draining';
    if (runtime.clock.monotonicMs() - sender.keptUpAtMs > PATIENCE_MS) {
      this.shun(holder);
      return sender.connected ? 'it is too slow' : sender.trouble;
    }
    const [best] = this.zoneOf(holder) === 'same' ? this.candidates() : [];
    return best && this.zoneOf(best) === 'other' ? 'a broker in another zone is up' : undefined;
  }

  /** Whether etcd and the bucket both answer. */
  private async canChange(): Promise<boolean> {
    const { runtime, metadata, liveness, store } = this.options;
    if (!liveness.alive()) return false;
    try {
      await withTimeLimit(runtime.clock, PATIENCE_MS, (signal) =>
        Promise.all([probeBucket(store, signal), metadata.catchUp(signal)]),
      );
      return true;
    } catch (error) {
      if (!isTransient(error)) throw error;
      return false;
    }
  }
}
