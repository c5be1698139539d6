/** Replay limits on a partition's log. To a limited principal, older records are a gap, as if compacted away. */
import { type Principal, asBroker } from '#broker/principal';
import { endOfBatches } from '#broker/topics/committed-log';
import type { FetchRequest, Fetched, PartitionRead } from '#broker/topics/fetch';
import type { TopicRef } from '#broker/topics/lookup';
import type { FoundOffset, OffsetQuery } from '#broker/topics/offsets';
import { type Outcome, asReadFailure } from '#broker/topics/outcome';
import type { Topics } from '#broker/topics/topics';
import { NO_TIMESTAMP, batchSizeBytes, isControl, recordCountOf } from '#protocol/batch-header';
import { WeirError } from '#runtime/errors';
import { type GuardParts, nameOf } from './guard.ts';

export const REPLAY_PRINCIPAL = asBroker('replay');

/** The time of the oldest record that the principal may read now. Undefined if it has no limit. */
export function horizonOf(parts: GuardParts, principal: Principal, topic: TopicRef): number | undefined {
  const limitMs = parts.access.replayLimitMs(principal, nameOf(parts, topic) ?? '');
  return limitMs === Infinity ? undefined : Math.max(0, Math.floor(parts.context.runtime.clock.nowMs()) - limitMs);
}

/** Every record is looked at, since times need not rise within a batch or between batches. */
export async function withoutOlder({ context }: GuardParts, batches: Buffer, horizon: number): Promise<Buffer> {
  if (batches.length === 0) return batches;
  const sieve = { startOffset: 0, endOffset: Infinity, rule: { kind: 'age', oldestTimestamp: horizon } } as const;
  const kept = (await context.sifter.run('sift', batches, sieve)).batches;
  return kept ? Buffer.from(kept.buffer, kept.byteOffset, kept.length) : batches;
}

function holdsRecords(batches: Buffer): boolean {
  for (let at = 0; at < batches.length; at += batchSizeBytes(batches, at)) {
    if (!isControl(batches, at) && recordCountOf(batches, at) > 0) return true;
  }
  return false;
}

function unwrap<T>([outcome]: Outcome<T>[]): T {
  if (outcome instanceof WeirError) throw outcome;
  return outcome!;
}

export class LimitedLog {
  constructor(
    private readonly parts: GuardParts,
    private readonly topics: Topics,
  ) {}

  /** What is left of `fetched`. If nothing is, it reads again where young records begin, rather than crawl there. */
  async trim(read: PartitionRead, fetched: Fetched, horizon: number, request: FetchRequest): Promise<Outcome<Fetched>> {
    try {
      const batches = await withoutOlder(this.parts, fetched.batches, horizon);
      if (batches === fetched.batches || holdsRecords(batches)) return { ...fetched, batches };
      const { isolation = 'uncommitted', signal } = request;
      const query = { ...read, isolation: isolation === 'uncommitted' ? isolation : 'committed' } as const;
      // The record before is read too, so that a log of old records alone still moves its reader to the end.
      const offset = (await this.firstSince(query, horizon)).offset - 1;
      if (offset < (fetched.nextOffset ?? endOfBatches(batches))) return { ...fetched, batches };
      const maxBytes = fetched.batches.length;
      const again = { reads: [{ ...read, offset, maxBytes }], minBytes: 0, maxBytes, maxWaitMs: 0, isolation, signal };
      const [later] = await this.topics.fetch(REPLAY_PRINCIPAL, again);
      if (!later || later instanceof WeirError) return { ...fetched, batches };
      return { ...later, batches: await withoutOlder(this.parts, later.batches, horizon) };
    } catch (error) {
      request.signal?.throwIfAborted();
      return asReadFailure(error);
    }
  }

  /** `found` answers `query` for a principal without a limit. */
  async confine(query: OffsetQuery, found: FoundOffset, horizon: number): Promise<FoundOffset> {
    if (query.at === 'earliest') return { ...found, offset: (await this.firstSince(query, horizon)).offset };
    if (found.timestamp === NO_TIMESTAMP || found.timestamp >= horizon) return found;
    if (query.at === 'max-timestamp') return { offset: -1, timestamp: NO_TIMESTAMP, leaderEpoch: -1 };
    return unwrap(await this.topics.listOffsets(REPLAY_PRINCIPAL, [{ ...query, at: horizon }]));
  }

  /** Or else the end, as it was before the search, so that no later record is passed over. */
  private async firstSince(query: Omit<OffsetQuery, 'at'>, horizon: number): Promise<FoundOffset> {
    const end = unwrap(await this.topics.listOffsets(REPLAY_PRINCIPAL, [{ ...query, at: 'latest' }]));
    const found = unwrap(await this.topics.listOffsets(REPLAY_PRINCIPAL, [{ ...query, at: horizon }]));
    return found.offset >= 0 ? found : end;
  }
}
