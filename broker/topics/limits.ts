import { MiB } from '#runtime/sizes';

export const MAX_TOPIC_NAME_LENGTH = 249;
export const MAX_PARTITIONS_PER_TOPIC = 50_000;
export const MAX_PARTITIONS_PER_CLUSTER = 200_000;
/** One request is one metadata entry, and an entry has a size limit. */
export const MAX_NEW_PARTITIONS_PER_REQUEST = 10_000;
export const MAX_TOPICS_PER_CHANGE = 2000;
export const MAX_CONFIG_VALUE_LENGTH = 4096;

export const MAX_PRODUCERS_PER_PARTITION = 20_000;
export const PRODUCER_EXPIRY_MS = 24 * 60 * 60 * 1000;
/** A full partition forgets producers that have been idle this long: five times the Java client's retry period. */
export const CROWDED_PRODUCER_EXPIRY_MS = 10 * 60 * 1000;
/** A partition that holds this many admits no new transaction until retention or compaction has dropped some. */
export const MAX_ABORTED_PER_PARTITION = 1_000_000;

export const MAX_FETCH_BYTES = 32 * MiB;
export const MAX_FETCH_WAIT_MS = 10 * 60 * 1000;
/** What all fetches together may be reading from disk or the bucket before each is cut to one small read. */
export const MAX_COLD_READ_BYTES = 128 * MiB;

export const MAX_REMEMBERED_REFUSALS = 20_000;
/** Whatever time-out a write asks for, it gets one in this range. */
export const MIN_PRODUCE_TIMEOUT_MS = 1000;
export const MAX_PRODUCE_TIMEOUT_MS = 60_000;
