import { LOGIN_MS } from '#broker/auth/limits';
import { KiB, MiB } from '#runtime/sizes';

export interface KafkaLimits {
  connections: number;
  connectionsPerAddress: number;
  /** What a connection may take, and send in all, before it has logged in. */
  loginMs: number;
  loginBytes: number;
  frameBytes: number;
  /** Requests of one connection that have started and are not answered yet. */
  requestsPerConnection: number;
  requestBytesPerConnection: number;
  /** Over all connections, from the first byte read until the answer is ready. */
  requestBytes: number;
  /** A connection that holds less than this is read whatever the others hold, so that small requests always flow. */
  reservedBytesPerConnection: number;
  /** With this much unsent, a connection starts no request. */
  answerBytesPerConnection: number;
  /** With this much unsent over all connections, no fetch starts. */
  answerBytes: number;
  /** With this much, a connection that adds a large answer is closed. */
  answerBytesCeiling: number;
  /** While others wait for memory, a connection that holds some must send this fast... */
  minBytesPerSecond: number;
  /** ...or it is closed after this long. */
  stalledSendMs: number;
  /** While others wait for memory, how long a client may leave its answers unread. */
  stalledReadMs: number;
  idleMs: number;
  /** How long answers under way get when a connection is being closed. */
  closeMs: number;
}

export const DEFAULT_KAFKA_LIMITS: KafkaLimits = {
  connections: 10_000,
  connectionsPerAddress: 10_000,
  loginMs: LOGIN_MS,
  loginBytes: 64 * KiB,
  frameBytes: 100 * MiB,
  requestsPerConnection: 1024,
  requestBytesPerConnection: 16 * MiB,
  requestBytes: 128 * MiB,
  reservedBytesPerConnection: 16 * KiB,
  answerBytesPerConnection: MiB,
  answerBytes: 256 * MiB,
  answerBytesCeiling: 1024 * MiB,
  minBytesPerSecond: 256 * KiB,
  stalledSendMs: 3000,
  stalledReadMs: 10_000,
  idleMs: 600_000,
  closeMs: 5000,
};
