import type { Fleet } from '../fleet.ts';
import type { Workload } from '../workload.ts';

/** A feature's own clients and checker, in a random run. A broken guarantee is reported by `check`, from anywhere. */
export interface Activity {
  /** Starts its clients, with `workload.newClient`, `workload.loop` and `workload.spawn`. */
  start(): void;
  /**
   * Reads everything back, with a new `Client` and under `mustProgress`. It runs once all faults have healed and the
   * loops have ended, and again when only the bucket is left.
   */
  audit(): Promise<void>;
  /** An operator has given up unflushed writes. Without this method, its runs have no fault that could lead to that. */
  acceptLoss?(): void;
}

export interface ActivityKind {
  /** Names given to `history.count` that the seeds of CI must reach, all together. */
  readonly mustHappen: readonly string[];
  /** Runs before any broker starts, so it may change `fleet.settings`. */
  create(fleet: Fleet, workload: Workload): Activity;
}
