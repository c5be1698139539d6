/**
 * The lag of the groups that this broker coordinates.
 *
 * - It is measured only on demand, one round at a time, with a rest after each that grows with what the round took.
 * - Nobody waits long for a round: during an outage a scrape gets the last figures.
 * - A group that could not be measured has no figures, rather than old or partial ones.
 */
import { type Clock, withDeadline } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import type { Metrics, Sample } from '#runtime/metrics';
import type { Groups } from '../groups/groups.ts';
import { asBroker } from '../principal.ts';
import type { Front } from '../queues/front/front.ts';
import { measureLags } from '../queues/front/stats.ts';
import { MAX_METRIC_SERIES } from '../queues/limits.ts';
import type { GroupStats } from '../queues/types.ts';
import { asRefusal } from '../topics/outcome.ts';

const MONITOR = asBroker('monitoring');
const WAIT_MS = 500;
const LEAST_REST_MS = 500;
const LONGEST_REST_MS = 30_000;
const RESTS_PER_ROUND = 5;
const ROUND_TIMEOUT_MS = 10_000;
const GROUPS_AT_ONCE = 16;
const MAX_LABEL_LENGTH = 255;

export type GroupLag = Omit<GroupStats, 'partitions'>;

/** The groups furthest behind under their own names, and the others as one. */
export function boundedSeries(lags: readonly GroupLag[]): GroupLag[] {
  const series = new Map<string, GroupLag>();
  for (const each of lags.toSorted((a, b) => b.lag - a.lag)) {
    const group = series.size < MAX_METRIC_SERIES ? each.group.slice(0, MAX_LABEL_LENGTH) : '(other)';
    const { lag = 0, skew = 1, retentionLeftMs = null } = series.get(group) ?? {};
    const leftMs = Math.min(retentionLeftMs ?? Infinity, each.retentionLeftMs ?? Infinity);
    series.set(group, {
      group,
      lag: lag + each.lag,
      skew: Math.max(skew, each.skew),
      retentionLeftMs: leftMs === Infinity ? null : leftMs,
    });
  }
  return [...series.values()];
}

export class GroupLags {
  latest: GroupLag[] = [];
  private unmeasured = 0;
  private round: Promise<unknown> = Promise.resolve();
  private nextRoundAtMs = -Infinity;
  private readonly clock: Clock;

  constructor(
    private readonly front: Front,
    private readonly groups: Groups,
  ) {
    this.clock = front.context.runtime.clock;
    this.expose(front.context.runtime.metrics);
  }

  /** Brings `latest` up to date, if that is due and quick. It never rejects. */
  async refresh(): Promise<void> {
    const { clock } = this;
    const startMs = clock.monotonicMs();
    if (startMs >= this.nextRoundAtMs) {
      this.nextRoundAtMs = Infinity;
      const measuring = this.front.router
        .within({ timeoutMs: ROUND_TIMEOUT_MS }, (signal) => this.measure(signal))
        .catch((error: unknown) => {
          asRefusal(error);
          this.unmeasured += this.latest.splice(0).length;
        })
        .finally(() => {
          const restMs = RESTS_PER_ROUND * (clock.monotonicMs() - startMs);
          this.nextRoundAtMs = clock.monotonicMs() + Math.min(LONGEST_REST_MS, Math.max(LEAST_REST_MS, restMs));
        });
      this.front.tasks.spawn('measuring the lag of groups', () => measuring);
      const late = (): Error => retriable('REQUEST_TIMED_OUT', 'the lag is still being measured');
      this.round = withDeadline(clock, WAIT_MS, measuring, late).catch(() => undefined);
    }
    await this.round;
  }

  private async measure(signal: AbortSignal): Promise<void> {
    const { front, groups } = this;
    const { metadata, directory } = front.context;
    // A share group is measured as the subscriptions that it is.
    const waiting = (await groups.list(MONITOR, { states: [], types: [] })).filter((g) => g.type !== 'share');
    const count = waiting.length;
    const lags: GroupLag[] = [];
    const isOrphaned = ({ topic, partition }: { topic: string; partition: number }): boolean => {
      const shardId = metadata.view.topicByName(topic)?.shardIds[partition];
      return shardId !== undefined && !directory.locate(shardId)?.leader;
    };
    const measureOne = async (group: string): Promise<void> => {
      const positions = await groups.fetchAllOffsets(MONITOR, group);
      if (positions.some(isOrphaned)) return;
      const { lag, skew, retentionLeftMs } = await measureLags(front, group, positions, signal);
      lags.push({ group, lag, skew, retentionLeftMs });
    };
    const work = async (): Promise<void> => {
      for (let next; !signal.aborted && (next = waiting.pop());) await measureOne(next.groupId).catch(asRefusal);
    };
    await Promise.all(Array.from({ length: GROUPS_AT_ONCE }, work));
    this.latest = lags;
    this.unmeasured = count - lags.length;
  }

  private expose(metrics: Metrics): void {
    const samples = (read: (lag: GroupLag) => number | null) => (): Sample[] =>
      boundedSeries(this.latest).flatMap((each) => {
        const value = read(each);
        return value === null ? [] : { labels: { group: each.group }, value };
      });
    metrics.gauge(
      { name: 'weir_group_lag_records', help: 'Records past the committed offsets of a group.' },
      samples(({ lag }) => lag),
    );
    metrics.gauge(
      { name: 'weir_group_skew_ratio', help: "The lag of a group's worst partition over the mean." },
      samples(({ skew }) => skew),
    );
    metrics.gauge(
      {
        name: 'weir_group_retention_headroom_seconds',
        help: 'Time until retention removes a record that a group has not read.',
      },
      samples(({ retentionLeftMs }) => (retentionLeftMs === null ? null : retentionLeftMs / 1000)),
    );
    metrics.gauge(
      { name: 'weir_unmeasured_groups', help: 'Groups whose lag could not be measured.' },
      () => this.unmeasured,
    );
  }
}
