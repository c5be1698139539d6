/** What keeps wrong passwords from costing much, and from being tried quickly. */
import type { Clock } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import * as limits from './limits.ts';

/** Runs hashes one after another, so that they take at most one core, and one thread of the pool that the WAL uses. */
export class HashQueue {
  private last: Promise<unknown> = Promise.resolve();
  private waiting = 0;
  private readonly waitingByHost = new Map<string, number>();

  /** Throws a `retriable` error if too many wait. */
  run<T>(host: string, hash: () => Promise<T>): Promise<T> {
    const ofHost = this.waitingByHost.get(host) ?? 0;
    if (this.waiting >= limits.MAX_WAITING_HASHES || ofHost >= limits.MAX_WAITING_HASHES_PER_ADDRESS) {
      throw retriable('TOO_MANY_LOGINS', 'too many passwords are waiting to be checked; try again');
    }
    this.count(host, 1);
    const result = this.last.then(hash).finally(() => this.count(host, -1));
    this.last = result.catch(() => {});
    return result;
  }

  private count(host: string, change: number): void {
    this.waiting += change;
    const ofHost = (this.waitingByHost.get(host) ?? 0) + change;
    if (ofHost === 0) this.waitingByHost.delete(host);
    else this.waitingByHost.set(host, ofHost);
  }
}

/** Counts by address and user together, so that nobody can lock a user out from elsewhere. */
export class Guesses {
  /** When each one's guesses so far will have been forgiven. The least recent comes first. */
  private readonly clearAtMs = new Map<string, number>();

  constructor(private readonly clock: Clock) {}

  /** Counts a guess before it is judged, or throws a `retriable` error. Returns the way to take back a right one. */
  count(host: string, userName: string): () => void {
    const key = `${host} ${userName.slice(0, limits.MAX_NAME_BYTES)}`;
    const costMs = 1000 / limits.GUESSES_PER_SECOND;
    const nowMs = this.clock.monotonicMs();
    const clearAtMs = Math.max(this.clearAtMs.get(key) ?? 0, nowMs) + costMs;
    if (clearAtMs - nowMs > limits.GUESS_BURST * costMs) {
      throw retriable('TOO_MANY_LOGINS', 'too many wrong passwords for this user came from this address; try later');
    }
    this.clearAtMs.delete(key);
    this.clearAtMs.set(key, clearAtMs);
    if (this.clearAtMs.size > limits.MAX_GUESSERS) this.clearAtMs.delete(this.clearAtMs.keys().next().value!);
    return () => {
      const current = this.clearAtMs.get(key);
      if (current !== undefined) this.clearAtMs.set(key, current - costMs);
    };
  }
}
