import { KiB, MiB } from '#runtime/sizes';

const MINUTE_MS = 60_000;

/** A group id, an instance id, or the type or name of a protocol. A longer client id is cut to this. */
export const MAX_ID_BYTES = 4 * KiB;
export const MAX_PROTOCOLS = 32;
/** Pending member ids count too. */
export const MAX_MEMBERS = 5000;
/** The ids and subscriptions of a group's members. With the assignments, they fit one journal entry. */
export const MAX_MEMBERS_BYTES = 5 * MiB;
export const MAX_ASSIGNMENTS_BYTES = 2 * MiB;

/** Patterns that members of consumer groups subscribe to. */
export const MAX_PATTERN_LENGTH = 4096;
export const MAX_PATTERN_INSTRUCTIONS = 10_000;
export const MAX_PATTERNS_PER_GROUP = 100;
/** With this many, a member's entry still fits the journal. */
export const MAX_MATCHED_TOPICS = 50_000;
export const MAX_CACHED_PATTERNS = 1000;
export const MAX_SUBSCRIBED_TOPICS = 10_000;
/** How soon a member asks again while it waits for partitions that others have to give up. */
export const WAITING_HEARTBEAT_MS = 500;

export const MAX_CONFIGURED_GROUPS = 20_000;
export const MAX_CONFIG_CHANGES = 200;

/** In UTF-16 units, as Kafka counts `offset.metadata.max.bytes`. */
export const MAX_OFFSET_METADATA_LENGTH = 4096;
export const MAX_COMMIT_BYTES = 4 * MiB;

/** What all open transactions together hold for the groups of one slot. */
export const MAX_PENDING_OFFSETS_BYTES = 16 * MiB;

export const MAX_GROUPS_PER_SLOT = 20_000;
/** Members, assignments and offsets of all the groups in one slot. */
export const MAX_SLOT_BYTES = 32 * MiB;

/** Kafka's default bounds. */
export const MIN_SESSION_TIMEOUT_MS = 6000;
export const MAX_SESSION_TIMEOUT_MS = 30 * MINUTE_MS;
/** A new member cannot send heartbeats while its first join waits, so it is dropped after this and must ask again. */
export const NEW_MEMBER_TIMEOUT_MS = 5 * MINUTE_MS;
/** An empty group's first rebalance waits this long after each arrival, so that members that start together share it. */
export const INITIAL_REBALANCE_DELAY_MS = 250;

/** How long a group without members keeps its offsets after its last commit or member. */
export const OFFSETS_RETENTION_MS = 7 * 24 * 60 * MINUTE_MS;
export const SWEEP_INTERVAL_MS = 10 * MINUTE_MS;
