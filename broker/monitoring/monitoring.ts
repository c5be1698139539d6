/** The figures that take more than one broker to know. */
import type { Access } from '../access/access.ts';
import { CLUSTER, groupNamed } from '../access/model.ts';
import type { Method } from '../cluster/types.ts';
import type { Groups } from '../groups/groups.ts';
import type { Principal } from '../principal.ts';
import type { Front } from '../queues/front/front.ts';
import { asRefusal } from '../topics/outcome.ts';
import { type GroupLag, GroupLags } from './group-lags.ts';

const ASK_TIMEOUT_MS = 1500;

const PULSE_METRICS = {
  recordsIn: 'weir_records_in_total',
  bytesIn: 'weir_bytes_in_total',
  recordsOut: 'weir_records_out_total',
  bytesOut: 'weir_bytes_out_total',
  walUsedBytes: 'weir_wal_used_bytes',
  walSizeBytes: 'weir_wal_size_bytes',
  unflushedAgeSeconds: 'weir_unflushed_age_seconds',
  groupLag: 'weir_group_lag_records',
  queueReady: 'weir_queue_ready_records',
} as const;

/** One broker's figures. Its counters, and `atMs`, start anew with its process. */
export type Pulse = Record<keyof typeof PULSE_METRICS | 'nodeId' | 'atMs', number>;

const PULSE: Method<null, Pulse> = { name: 'monitoring.pulse' };
const LAGS: Method<null, GroupLag[]> = { name: 'monitoring.lags' };

export class Monitoring {
  private readonly lags: GroupLags;

  constructor(
    private readonly front: Front,
    private readonly access: Access,
    groups: Groups,
  ) {
    const { calls, directory, runtime } = front.context;
    this.lags = new GroupLags(front, groups);
    calls.handle(PULSE, async () => {
      await this.refresh();
      const figures = Object.entries(PULSE_METRICS).map(([field, name]) => [field, runtime.metrics.value(name)]);
      return {
        ...(Object.fromEntries(figures) as Pulse),
        nodeId: directory.self.nodeId,
        atMs: runtime.clock.monotonicMs(),
      };
    });
    calls.handle(LAGS, () => this.refresh().then(() => this.lags.latest));
    this.exposeOwnership();
  }

  /** Call it before a scrape. It never rejects, and does not wait out an outage. */
  refresh(): Promise<void> {
    return this.lags.refresh();
  }

  /** Of each broker that answers. */
  async pulse(principal: Principal): Promise<Pulse[]> {
    this.access.require(principal, 'describe', CLUSTER);
    return this.askAll(PULSE);
  }

  /** Of each consumer group that could be measured, and that the principal may describe. */
  async groupLags(principal: Principal): Promise<GroupLag[]> {
    return (await this.askAll(LAGS))
      .flat()
      .filter(({ group }) => this.access.allows(principal, 'describe', groupNamed(group)));
  }

  private askAll<Answer>(method: Method<null, Answer>): Promise<Answer[]> {
    const { calls, directory } = this.front.context;
    return this.front.router.within({ timeoutMs: ASK_TIMEOUT_MS }, async (signal) => {
      const asking = directory.nodes().map((node) => calls.call(node, method, null, signal).catch(asRefusal));
      return (await Promise.all(asking)).filter((answer): answer is Awaited<Answer> => !(answer instanceof Error));
    });
  }

  private exposeOwnership(): void {
    const { directory, metadata, runtime } = this.front.context;
    const countLedBy = (nodeId: number | undefined): number =>
      [...metadata.view.shards.all()].filter(
        ({ id, topicId }) => topicId !== null && directory.locate(id)?.leader?.nodeId === nodeId,
      ).length;
    const { metrics } = runtime;
    metrics.gauge({ name: 'weir_brokers', help: 'Live brokers in the cluster.' }, () => directory.nodes().length);
    metrics.gauge({ name: 'weir_partitions', help: 'Partitions that this broker owns.' }, () =>
      countLedBy(directory.self.nodeId),
    );
    metrics.gauge({ name: 'weir_unavailable_partitions', help: 'Partitions in the cluster with no live owner.' }, () =>
      countLedBy(undefined),
    );
  }
}
