export interface BudgetUser {
  /** How much more it must read before it can finish a request. */
  readonly missingBytes: number;
  /** There may be room now. Called from within `add` or `leave`, so it should only schedule work. */
  wake(): void;
}

/**
 * Counts bytes that connections hold, against a limit that they obey by waiting.
 *
 * Were the budget full of half-read frames, all would wait for ever. So one user at a time may overdraw it, for as long
 * as it takes to finish one request. The turn goes to whoever needs least, so that huge frames which stall, each until
 * it is found out, do not keep ordinary ones waiting.
 */
export class Budget {
  usedBytes = 0;
  private readonly waiting = new Set<BudgetUser>();
  private readonly waitingToOverdraw = new Set<BudgetUser>();
  private overdrawer: BudgetUser | undefined;

  constructor(private readonly limitBytes: number) {}

  /** Whether anyone is held back by what others hold. */
  get isContended(): boolean {
    return this.waiting.size > 0;
  }

  /** `bytes` is negative for a release. */
  add(bytes: number): void {
    this.usedBytes += bytes;
    if (this.usedBytes >= this.limitBytes || this.waiting.size === 0) return;
    for (const user of this.waiting) user.wake();
    this.waiting.clear();
    this.waitingToOverdraw.clear();
  }

  /** If there is no room, `user` is woken once there is. */
  hasRoom(user: BudgetUser): boolean {
    if (this.usedBytes < this.limitBytes) return true;
    this.waiting.add(user);
    return false;
  }

  /** As `hasRoom`, for a user that frees nothing until it gets more. It calls `leave` when it has freed something. */
  hasRoomOrOverdraws(user: BudgetUser): boolean {
    if (this.overdrawer === user || this.usedBytes < this.limitBytes) return true;
    if (this.overdrawer === undefined) {
      this.grantOverdraft(user);
      return true;
    }
    this.waitingToOverdraw.add(user);
    return this.hasRoom(user);
  }

  /** Ends a user's wait, and its overdraft. */
  leave(user: BudgetUser): void {
    if (this.waiting.size > 0) this.stopWaiting(user);
    if (this.overdrawer !== user) return;
    this.overdrawer = undefined;
    let next: BudgetUser | undefined;
    for (const waiter of this.waitingToOverdraw) {
      if (next === undefined || waiter.missingBytes < next.missingBytes) next = waiter;
    }
    if (next === undefined) return;
    this.grantOverdraft(next);
    next.wake();
  }

  private grantOverdraft(user: BudgetUser): void {
    this.overdrawer = user;
    this.stopWaiting(user);
  }

  private stopWaiting(user: BudgetUser): void {
    this.waiting.delete(user);
    this.waitingToOverdraw.delete(user);
  }
}
