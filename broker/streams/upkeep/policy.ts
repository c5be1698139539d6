/**
 * Decides which segments to rewrite. It looks at bytes, counts and ages, and hardly at the number of streams, so the
 * requests that upkeep makes do not grow with the number of partitions.
 *
 * A byte goes through a few cheap merges, sixteen segments to one, while its segment is small; then through one large
 * merge, which sorts many segments by stream into full ones; and from then on is copied only to free dead neighbours.
 */
import type { SegmentRow } from '#metadata/rows';
import type { Tuning } from '#broker/settings';

const FAN_IN = 16;
export const MAX_INPUTS = 192;
/** Bounds the memory that the inputs' indexes take. */
const MAX_INPUT_RANGES = 200_000;
/** Levels from here up merge with each other: rewrites that free dead bytes scatter segments over them. */
const TOP_LEVEL = 3;

/** The policy's sizes and times, in proportion to the tuning. The comments give the defaults. */
export interface Scale {
  /** 32 MiB: the largest object written, and so the memory that a rewrite holds. */
  outputBytes: number;
  /** 24 MiB: a merge of up to this is cheap, and a merged segment above it is full. */
  cheapBytes: number;
  /** 8 MiB: a stream with this much in a rewrite gets objects of its own. */
  ownObjectBytes: number;
  /** 256 MiB: what a large merge takes in. */
  mergeBytes: number;
  /** 10 min: fresh data is still being read, and may be short-lived, so a large merge leaves it alone. */
  mergeAgeMs: number;
  /** 10 s, 10 min: how long to wait for the rest of a segment to die too. */
  mostlyDeadWaitMs: number;
  partlyDeadWaitMs: number;
  /** 1 h: a segment with few dead records is copied no more often than this. */
  deadRecordsAgeMs: number;
  /** 6 h: the same for dead journal entries, which are ever present and hold no one's records. */
  deadJournalAgeMs: number;
  /** 1 min: while the broker is busy, merges start no more often than this. */
  busyMergeIntervalMs: number;
  /** 1 h: how long a segment that could not be read is left out, and how often the bucket is listed. */
  rarelyMs: number;
}

export function scaleOf({ segmentBytes, upkeepIntervalMs }: Tuning): Scale {
  return {
    outputBytes: 2 * segmentBytes,
    cheapBytes: 1.5 * segmentBytes,
    ownObjectBytes: segmentBytes / 2,
    mergeBytes: 16 * segmentBytes,
    mergeAgeMs: 120 * upkeepIntervalMs,
    mostlyDeadWaitMs: 2 * upkeepIntervalMs,
    partlyDeadWaitMs: 120 * upkeepIntervalMs,
    deadRecordsAgeMs: 720 * upkeepIntervalMs,
    deadJournalAgeMs: 4320 * upkeepIntervalMs,
    busyMergeIntervalMs: 12 * upkeepIntervalMs,
    rarelyMs: 720 * upkeepIntervalMs,
  };
}

/** From least to most urgent. */
export type Decay = 'none' | 'journal' | 'records' | 'mostly' | 'wholly';

/** What a segment's row and the streams' starts say about it. */
export interface Assessment {
  row: SegmentRow;
  decay: Decay;
  /** An estimate where a range is partly trimmed. */
  liveBytes: number;
  liveRanges: number;
  largestStreamBytes: number;
}

export interface Candidate extends Assessment {
  /** When this degree of decay was first seen, in wall time. */
  decaySeenAtMs: number;
}

/** Whether merging has nothing more to gain. */
export function isFull({ row, largestStreamBytes }: Assessment, scale: Scale): boolean {
  const isOneStream = largestStreamBytes >= Math.max(scale.ownObjectBytes, 0.75 * row.sizeBytes);
  return isOneStream || (row.level > 0 && row.sizeBytes > scale.cheapBytes);
}

/** Segments to rewrite for the sake of their dead bytes. `candidates` are oldest first. */
export function choosePurge(candidates: readonly Candidate[], scale: Scale, nowMs: number): Candidate[] {
  const isDue = ({ decay, decaySeenAtMs, row }: Candidate): boolean => {
    if (decay === 'none' || decay === 'wholly') return false;
    if (decay === 'mostly') return nowMs - decaySeenAtMs >= scale.mostlyDeadWaitMs;
    const ageMs = decay === 'records' ? scale.deadRecordsAgeMs : scale.deadJournalAgeMs;
    return nowMs - decaySeenAtMs >= scale.partlyDeadWaitMs && nowMs - row.createdAtMs >= ageMs;
  };
  const due = candidates.filter(isDue);
  const urgent = due.filter(({ decay }) => decay === 'mostly');
  return takeUpTo(urgent.length > 0 ? urgent : due, scale.mergeBytes).taken;
}

/** Segments to merge: neighbours in time, so that their ranges join. `candidates` are oldest first. */
export function chooseMerge(candidates: readonly Candidate[], scale: Scale, nowMs: number): Candidate[] {
  const mergeable = candidates.filter((candidate) => candidate.decay !== 'wholly' && !isFull(candidate, scale));
  for (let level = 0; level <= TOP_LEVEL; level++) {
    const peers = mergeable.filter(({ row }) => Math.min(row.level, TOP_LEVEL) === level);
    const cheap = firstCheapGroup(peers, scale);
    if (cheap.length > 1) return cheap;
    const { taken, isAtLimit } = takeUpTo(peers, scale.mergeBytes);
    if (isAtLimit && taken.length > 1 && nowMs - taken.at(-1)!.row.createdAtMs >= scale.mergeAgeMs) return taken;
  }
  return [];
}

function firstCheapGroup(peers: readonly Candidate[], scale: Scale): Candidate[] {
  let groupBytes = 0;
  for (const [at, { liveBytes }] of peers.entries()) {
    groupBytes += liveBytes - (peers[at - FAN_IN]?.liveBytes ?? 0);
    if (at >= FAN_IN - 1 && groupBytes <= scale.cheapBytes) {
      return takeUpTo(peers.slice(at + 1 - FAN_IN, at + 1), Infinity).taken;
    }
  }
  return [];
}

function takeUpTo(candidates: readonly Candidate[], limitBytes: number): { taken: Candidate[]; isAtLimit: boolean } {
  let sizeBytes = 0;
  let ranges = 0;
  for (const [at, candidate] of candidates.entries()) {
    sizeBytes += candidate.liveBytes;
    ranges += candidate.liveRanges;
    if (sizeBytes >= limitBytes || ranges >= MAX_INPUT_RANGES || at + 1 === MAX_INPUTS) {
      return { taken: candidates.slice(0, at + 1), isAtLimit: true };
    }
  }
  return { taken: [...candidates], isAtLimit: false };
}
