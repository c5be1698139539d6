import { KiB, MiB } from '#runtime/sizes';

const MINUTE_MS = 60_000;

export const MAX_TRANSACTIONAL_ID_BYTES = 4 * KiB;
/** Kafka's defaults for `transaction.max.timeout.ms` and `transactional.id.expiration.ms`. */
export const MAX_TRANSACTION_TIMEOUT_MS = 15 * MINUTE_MS;
export const TRANSACTIONAL_ID_EXPIRY_MS = 7 * 24 * 60 * MINUTE_MS;
export const EXPIRY_INTERVAL_MS = 60 * MINUTE_MS;
/** The transactional ids of one slot, with the partitions of their open transactions: about 100,000 ids. */
export const MAX_SLOT_BYTES = 16 * MiB;
/** Open transactions may take this much more, so that a slot that is full of ids still serves them. */
export const RESERVED_FOR_SHARDS_BYTES = 4 * MiB;
export const MAX_PATTERN_LENGTH = 1000;
