import type { Etcd, KeyRange, KeyValue } from './types.ts';

/**
 * A watch that is only a shortcut. Its owner also reads the keys at intervals, through `check`, which replaces a watch
 * that has ended or has stayed silent about a change.
 */
export class GuardedWatch {
  private cancel: (() => void) | undefined;
  private eventCount = 0;
  /** The count of events before a read that found a change. It must have risen by the next check. */
  private owedAfter: number | undefined;

  constructor(
    private readonly etcd: Etcd,
    private readonly range: KeyRange,
    /** Also runs, with no keys, when a watch starts: changes may have been missed before. */
    private readonly onEvent: (written: KeyValue[]) => void,
  ) {}

  /** `read` tells whether it found a change. */
  async check(read: () => Promise<boolean>): Promise<void> {
    if (this.owedAfter === this.eventCount) this.stop();
    this.owedAfter = undefined;
    this.start();
    const { eventCount } = this;
    if (await read()) this.owedAfter = eventCount;
  }

  start(): void {
    this.cancel ??= this.etcd.watch(this.range, {
      started: () => this.onEvent([]),
      changed: (written) => {
        this.eventCount++;
        this.onEvent(written);
      },
      ended: () => (this.cancel = undefined),
    });
  }

  stop(): void {
    this.cancel?.();
    this.cancel = undefined;
  }
}
