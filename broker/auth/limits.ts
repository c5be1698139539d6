import { KiB } from '#runtime/sizes';

export const MAX_USERS = 10_000;
export const MAX_NAME_BYTES = 256;
export const MAX_PASSWORD_BYTES = KiB;
export const MAX_SALT_BYTES = 256;
/** Users or quota entities in one request. */
export const MAX_CHANGES = 1000;

/** The range is Kafka's, and its clients refuse less. */
export const MIN_ITERATIONS = 4096;
export const MAX_ITERATIONS = 16_384;
export const DEFAULT_ITERATIONS = 8192;

/** Passwords are hashed one at a time. These many may wait. */
export const MAX_WAITING_HASHES = 256;
export const MAX_WAITING_HASHES_PER_ADDRESS = 64;
/** Wrong passwords for one user from one address: so many at once, and then so many a second. */
export const GUESS_BURST = 30;
export const GUESSES_PER_SECOND = 5;
export const MAX_GUESSERS = 10_000;

/** How long a connection may stay open without saying who it is. */
export const LOGIN_MS = 10_000;

export const MAX_QUOTAS = 10_000;
export const MAX_METERS = 50_000;
