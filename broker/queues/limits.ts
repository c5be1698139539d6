import { KiB, MiB } from '#runtime/sizes';

const DAY_MS = 24 * 60 * 60 * 1000;

export const MAX_NAME_LENGTH = 200;
export const MAX_SUBSCRIPTIONS = 10_000;
export const MAX_SUBSCRIPTIONS_PER_TOPIC = 1000;
/** A subscription's row holds a start for each partition, and must fit one metadata entry. */
export const MAX_SUBSCRIBED_PARTITIONS = 20_000;
export const MAX_FILTERS = 32;
export const MAX_FILTER_BYTES = 16 * KiB;

export const MIN_LEASE_MS = 100;
export const MAX_LEASE_MS = 7 * DAY_MS;
/** For a nack's delay, a backoff, a TTL and a dedup window. */
export const MAX_DELAY_MS = 3660 * DAY_MS;
export const MAX_ERROR_LENGTH = 1024;

export const MAX_RECEIVE_RECORDS = 10_000;
export const DEFAULT_RECEIVE_BYTES = 3 * MiB;
export const MAX_RECEIVE_BYTES = 32 * MiB;
export const MAX_SETTLEMENTS = 100_000;
export const MAX_SESSIONS_PER_BROKER = 100_000;
export const MAX_LEASES_PER_PARTITION = 2_000_000;

/** Past the broker's memory budget, a subscription's partition may still grow this large, so that small ones flow. */
export const MEMORY_FLOOR_BYTES = 128 * KiB;
/** Past the budget, a subscription's partition may still have this many leases open. */
export const LEASES_PAST_BUDGET = 1000;
/** How far the scan runs ahead of the workers in records that have left memory. Priorities order what is scanned. */
export const LOOK_AHEAD_RECORDS = 100_000;
/** The payloads that a subscription's partition may keep in its journal: stragglers and redriven dead letters. */
export const MAX_CARRIED_BYTES = 16 * MiB;

export const MAX_DEAD_LETTER_PAGE = 10_000;
export const MAX_REDRIVE_IDS = 100_000;
/** Further subscriptions, and further pairs of a group and a topic, share one series. */
export const MAX_METRIC_SERIES = 500;
