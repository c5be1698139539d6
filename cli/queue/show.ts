/** Subscriptions, as people read them. */
import type { Client, DeadLetter, QueueCounts, QueueStats, Subscription } from '#client/index';
import { counted, table } from '../remote/output.ts';
import { formatDuration } from '../remote/values.ts';

export type Listed = Subscription & { stats: Omit<QueueStats, 'partitions'> | null };

const STATS_AT_ONCE = 16;
const PREVIEW_LENGTH = 60;
const GAUGES = ['READY', 'IN FLIGHT', 'DELAYED', 'OLDEST'];

function gaugesOf(counts: QueueCounts | null): (string | number | undefined)[] {
  const oldest = counts?.oldestAgeMs ? formatDuration(counts.oldestAgeMs) : undefined;
  return [counts?.ready, counts?.inFlight, counts?.delayed, oldest];
}

/** A subscription whose counts cannot be had, as during a takeover, is listed without them. */
export async function listWithStats(weir: Client, topic: string | undefined): Promise<Listed[]> {
  const subscriptions = await weir.queues.list({ topic });
  const withStats = async (subscription: Subscription): Promise<Listed> => {
    const stats = await weir.queues.stats(subscription.name).catch(() => null);
    return { ...subscription, stats: stats && Object.assign(stats, { partitions: undefined }) };
  };
  const listed: Listed[] = [];
  for (let at = 0; at < subscriptions.length; at += STATS_AT_ONCE) {
    listed.push(...(await Promise.all(subscriptions.slice(at, at + STATS_AT_ONCE).map(withStats))));
  }
  return listed;
}

export function listLines(listed: readonly Listed[]): string[] {
  const rows = listed.map(({ name, topic, settings, paused, stats }) => [
    name,
    topic,
    paused ? `${settings.mode}, paused` : settings.mode,
    stats?.workers,
    ...gaugesOf(stats),
  ]);
  return table(['QUEUE', 'TOPIC', 'MODE', 'WORKERS', ...GAUGES], rows);
}

export function headline({ name, topic, partitionCount, paused }: Subscription): string {
  return `Queue ${name} on topic ${topic} (${counted(partitionCount, 'partition')})${paused ? ', paused' : ''}`;
}

export function statsLines(stats: QueueStats): string[] {
  const { delivered, acked, retried, deadLettered, expired, duplicates, lost } = stats;
  const partitions = stats.partitions.map((each) => [each.partition, ...gaugesOf(each)]);
  return [
    ...table(['WORKERS', ...GAUGES], [[stats.workers, ...gaugesOf(stats)]]),
    '',
    ...table(
      ['DELIVERED', 'ACKED', 'RETRIED', 'DEAD-LETTERED', 'EXPIRED', 'DUPLICATES', 'LOST'],
      [[delivered, acked, retried, deadLettered, expired, duplicates, lost]],
    ),
    ...(partitions.length > 1 ? ['', ...table(['PARTITION', ...GAUGES], partitions)] : []),
    ...stats.warnings.flatMap((warning) => ['', `Warning: ${warning}`]),
  ];
}

function preview(text: string): string {
  return text.length > PREVIEW_LENGTH ? `${text.slice(0, PREVIEW_LENGTH - 1)}…` : text;
}

export function deadLetterLines(letters: readonly DeadLetter[]): string[] {
  const rows = letters.map((letter) => [
    letter.id,
    new Date(letter.deadAtMs).toISOString().replace(/\.\d+/, ''),
    letter.attempts,
    letter.reason,
    preview(letter.lastError),
    preview(letter.value?.toString('utf8', 0, 4 * PREVIEW_LENGTH + 4) ?? '-'),
  ]);
  return table(['ID', 'GIVEN UP', 'ATTEMPTS', 'REASON', 'LAST ERROR', 'VALUE'], rows);
}
