/** `weir migrate start`: runs a follower, and shows how far it is. */
import { setTimeout as delay } from 'node:timers/promises';
import { counted, printResult, table } from '#cli/remote/output';
import { refusal } from '#cli/settings/values';
import { onStopSignal } from '#cli/stop-signal';
import { messageOf } from '#runtime/errors';
import { Follower, type TopicProgress } from './follower.ts';
import { selectFromSource } from './selection.ts';
import { type Sides, megabytes, patiently, say } from './sides.ts';

const POLL_MS = 20;
const SHOW_INTERVAL_MS = 2000;
const COMPANY_INTERVAL_MS = 30_000;
const SHOWN_TOPICS = 3;

export interface StartOptions {
  /** Bytes a second. */
  throttle?: number;
  /** Ends once there is no lag. */
  once?: boolean;
  json?: boolean;
}

export interface Copied {
  topics: TopicProgress[];
  copiedBytes: number;
  /** From the first fetch until the end, or with `--once` until there was no lag. */
  copyingMs: number;
}

function lagInWords(topics: readonly TopicProgress[]): string {
  const copying = topics.filter(({ state }) => state === 'copying');
  const behind = copying.filter(({ lag }) => lag !== 0).sort((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
  if (behind.length === 0) return `no lag in ${counted(copying.length, 'topic')}`;
  const named = behind
    .slice(0, SHOWN_TOPICS)
    .map(({ topic, lag }) => `${topic} ${lag?.toLocaleString('en-US') ?? 'unknown'}`);
  return `lag: ${named.join(', ')}${behind.length > SHOWN_TOPICS ? `, and ${behind.length - SHOWN_TOPICS} more` : ''}`;
}

/** Resolves when `signal` aborts, or with `once` when there is no lag. */
async function showProgress(follower: Follower, { once }: StartOptions, signal: AbortSignal): Promise<void> {
  for (
    let shown = { atMs: performance.now(), bytes: 0, lag: '' };
    !signal.aborted;
    await delay(once ? POLL_MS : 10 * POLL_MS)
  ) {
    const topics = follower.progress();
    if (once && topics.every(({ state, lag }) => state !== 'copying' || lag === 0)) return;
    const now = { atMs: performance.now(), bytes: follower.copier.copiedBytes, lag: lagInWords(topics) };
    if (now.atMs - shown.atMs < SHOW_INTERVAL_MS) continue;
    const rate = (1000 * (now.bytes - shown.bytes)) / (now.atMs - shown.atMs);
    if (rate > 0 || now.lag !== shown.lag) say(`Copied ${megabytes(now.bytes)}, at ${megabytes(rate)}/s; ${now.lag}`);
    shown = now;
  }
}

function linesOf({ topics, copiedBytes }: Copied): string[] {
  const rows = topics.map(({ topic, state, lag }) => [topic, state, lag]);
  return [...table(['TOPIC', 'STATE', 'LAG'], rows), `Copied ${megabytes(copiedBytes)}.`];
}

/** `copyCompany` brings what else follows the topics. Its first run comes before any record is readable. */
export async function start(
  sides: Sides,
  patterns: string[],
  options: StartOptions,
  copyCompany: (topics: string[]) => Promise<void>,
): Promise<void> {
  const layout = await sides.source.layout();
  // A topic that has vanished from Kafka is still meant, so that the user hears of it.
  for (const { topic: name, stage, sourceClusterId } of (await sides.target.imports()).values()) {
    if (stage !== 'copying' || sourceClusterId !== layout.clusterId || layout.topics.has(name)) continue;
    layout.topics.set(name, { name, id: '', isInternal: false, partitions: [] });
  }
  const names = selectFromSource(patterns, layout);
  await patiently(() => copyCompany(names));
  const follower = new Follower(sides, names, options.throttle ?? Infinity);
  const stop = new AbortController();
  onStopSignal('stopped; the next start goes on from what Weir has', () => stop.abort());
  const keepCompany = async (): Promise<void> => {
    while (await delay(COMPANY_INTERVAL_MS, true, { signal: stop.signal }).catch(() => false)) {
      await copyCompany(names).catch((error: unknown) => say(`ACLs or schemas: ${messageOf(error)}`));
    }
  };
  let endedMs = 0;
  stop.signal.addEventListener('abort', () => (endedMs = performance.now()));
  const parts = [follower.run(stop.signal), showProgress(follower, options, stop.signal), keepCompany()];
  await Promise.all(parts.map((part) => part.finally(() => stop.abort())));
  if (options.once) await patiently(() => follower.copyPositions());
  const topics = follower.progress();
  const copyingMs = Math.round(endedMs - (follower.copyingSinceMs ?? endedMs));
  printResult(options, { topics, copiedBytes: follower.copier.copiedBytes, copyingMs }, linesOf);
  const stopped = topics.filter(({ state }) => state === 'stopped');
  if (stopped.length === 1) throw refusal(stopped[0]!.problem!);
  if (stopped.length > 1) throw refusal(`${stopped.length} topics have stopped, for the reasons above`);
}
