/** What the workers did with each job, in the one order in which the drill heard of it. It does no I/O. */

interface Entry {
  /** The job before it with the same key. */
  previous: Entry | undefined;
  isPoison: boolean;
  deliveries: number;
  /** For poison: it has failed its last attempt. */
  isDone: boolean;
  /** The attempt whose ack the broker confirmed. */
  ackedAttempt?: number;
  lastAttempt: number;
}

export class Ledger {
  /** Jobs that began before the one ahead of them in their key was over. */
  readonly overtakings: string[] = [];
  done = 0;
  private readonly entries: Entry[] = [];
  private readonly lastOfKey = new Map<string, Entry>();

  constructor(private readonly maxAttempts: number) {}

  get size(): number {
    return this.entries.length;
  }

  /** Returns the job's sequence number. */
  add(key: string, kind: 'plain' | 'poison' = 'plain'): number {
    const entry = {
      previous: this.lastOfKey.get(key),
      isPoison: kind === 'poison',
      deliveries: 0,
      isDone: false,
      lastAttempt: 0,
    };
    this.lastOfKey.set(key, entry);
    return this.entries.push(entry) - 1;
  }

  isDone(sequence: number): boolean {
    return this.entries[sequence]!.isDone;
  }

  deliveriesOf(sequence: number): number {
    return this.entries[sequence]!.deliveries;
  }

  began(sequence: number, attempt: number): void {
    const entry = this.entries[sequence]!;
    entry.deliveries++;
    entry.lastAttempt = Math.max(entry.lastAttempt, attempt);
    const { previous } = entry;
    if (previous && !previous.isDone) {
      this.overtakings.push(`job ${sequence} began before the one ahead of it in its key was done`);
    }
  }

  finished(sequence: number): void {
    const entry = this.entries[sequence]!;
    if (!entry.isDone) this.done++;
    entry.isDone = true;
  }

  /** A poison job holds its key until its last attempt is over. */
  failed(sequence: number, attempt: number): void {
    if (attempt >= this.maxAttempts) this.entries[sequence]!.isDone = true;
  }

  acked(sequence: number, attempt: number): void {
    this.entries[sequence]!.ackedAttempt ??= attempt;
  }

  /** Deliveries beyond the first, of jobs that are not poison. */
  get repeats(): number {
    return this.entries.reduce(
      (sum, { isPoison, deliveries }) => sum + (isPoison ? 0 : Math.max(0, deliveries - 1)),
      0,
    );
  }

  undone(): string[] {
    return this.entries.flatMap(({ isDone, isPoison }, sequence) =>
      isDone || isPoison ? [] : `job ${sequence} was never done`,
    );
  }

  /** Each delivery has an attempt of its own, so one that followed the ack shows in the highest attempt or the count. */
  revived(): string[] {
    return this.entries.flatMap(({ ackedAttempt = Infinity, lastAttempt, deliveries }, sequence) =>
      Math.max(lastAttempt, deliveries) > ackedAttempt ? `job ${sequence} came again after its ack` : [],
    );
  }
}
