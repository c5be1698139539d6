/** When a partition is compacted, and when its tombstones expire. Pure. */
import type { CompactionState } from '#metadata/rows';
import type { TopicSettings } from '../topics/topic-configs.ts';

const HOUR_MS = 3_600_000;
/** With the time that the work and the deletion of garbage take, a replaced record is gone within a day. */
const LONGEST_WAIT_MS = 12 * HOUR_MS;
/** Compactions within this share of `delete.retention.ms` share one expiry, which keeps the list short. */
const EXPIRY_GRAIN = 1 / 8;
const LONGEST_GRAIN_MS = 24 * HOUR_MS;
const MAX_EXPIRIES = 16;

export function initialState(createdAtMs: number): CompactionState {
  return { cleanOffset: 0, cleanedAtMs: createdAtMs, expiries: [] };
}

/** How long new records are left alone, so that a consumer near the end sees every one. Kafka's active segment does that. */
export function restMs({ segmentMs, maxCompactionLagMs }: TopicSettings, usualRestMs: number): number {
  return Math.min(usualRestMs, segmentMs, maxCompactionLagMs / 2);
}

/** Tombstones and markers below this have had their time. */
export function expiredOffset({ expiries }: CompactionState, settings: TopicSettings, nowMs: number): number {
  return expiries.findLast(({ sinceMs }) => sinceMs + settings.deleteRetentionMs <= nowMs)?.endOffset ?? 0;
}

export interface Dirt {
  /** Not yet compacted, and ready to be. */
  dirtyBytes: number;
  cleanBytes: number;
  /** When the partition will be looked at again. */
  nextLookMs: number;
}

export function isDirtyEnough(state: CompactionState, settings: TopicSettings, dirt: Dirt): boolean {
  const { dirtyBytes, cleanBytes, nextLookMs } = dirt;
  const { minDirtyRatio, minCompactionLagMs, maxCompactionLagMs } = settings;
  if (dirtyBytes >= minDirtyRatio * (dirtyBytes + cleanBytes)) return true;
  // What the last compaction left out was younger than the least lag then.
  return nextLookMs - state.cleanedAtMs >= Math.min(LONGEST_WAIT_MS, maxCompactionLagMs - minCompactionLagMs);
}

export interface Compacted {
  cleanOffset: number;
  cleanedAtMs: number;
  expiredOffset: number;
  /** Whether the newly clean part has tombstones or markers. */
  hasExpiring: boolean;
}

export function stateAfter(
  state: CompactionState,
  { cleanOffset, cleanedAtMs, expiredOffset, hasExpiring }: Compacted,
  { deleteRetentionMs, nowMs }: { deleteRetentionMs: number; nowMs: number },
): CompactionState {
  let expiries = state.expiries.filter(({ endOffset }) => endOffset > expiredOffset);
  if (hasExpiring) {
    const grainMs = Math.min(Math.ceil(deleteRetentionMs * EXPIRY_GRAIN) || 1, LONGEST_GRAIN_MS);
    const sinceMs = Math.ceil(nowMs / grainMs) * grainMs;
    // An expiry covers all before it, so dropping one only delays its tombstones.
    expiries = [...expiries.filter((earlier) => earlier.sinceMs < sinceMs), { endOffset: cleanOffset, sinceMs }];
  }
  return { cleanOffset, cleanedAtMs, expiries: expiries.slice(-MAX_EXPIRIES) };
}
