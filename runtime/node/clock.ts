import type { Clock, Timer } from '../clock.ts';

/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

class NodeTimer implements Timer {
  private timeout: NodeJS.Timeout | undefined;

  constructor(delayMs: number, action: () => void) {
    this.arm(delayMs, action);
  }

  cancel(): void {
    clearTimeout(this.timeout);
  }

  private arm(delayMs: number, action: () => void): void {
    this.timeout =
      delayMs > LONGEST_TIMEOUT_MS
        ? setTimeout(() => this.arm(delayMs - LONGEST_TIMEOUT_MS, action), LONGEST_TIMEOUT_MS)
        : setTimeout(action, Math.max(0, Math.ceil(delayMs)));
  }
}

export const nodeClock: Clock = {
  nowMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  after: (delayMs, action) => new NodeTimer(delayMs, action),
  defer: (action) => void setImmediate(action),
};
