import { MiB } from '#runtime/sizes';

/** How long a call waits for a partition or a group to have an owner that answers. */
export const FORWARD_TIMEOUT_MS = 30_000;

export const MAX_RECORDS_PER_PUBLISH = 100_000;
/** Of all the publishes that one broker has taken and not answered. */
export const MAX_PUBLISHING_BYTES = 256 * MiB;
/** What one call to a partition's owner carries, unless its first batch is larger. */
export const MAX_FORWARDED_BYTES = 4 * MiB;

/** What a reader holds from each broker, unless the first batch is larger. */
export const READ_AHEAD_BYTES = MiB;
/** What a reader hands out at a time, unless the first record is larger. */
export const MAX_PIECE_BYTES = MiB;

export const MAX_TOPICS_PER_MEMBER = 1000;
export const MAX_RELEASE_TIMEOUT_MS = 30 * 60_000;
