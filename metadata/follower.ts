/**
 * Keeps a replica at a prefix of the log, and knows how much of that prefix is settled.
 *
 * - Entries are applied in order, each once, whichever of an append, a read or a watch brings it first.
 * - Nothing is applied while a rebuild loads, so the replica moves back only when its entries were lost with etcd.
 * - `unsettled` holds exactly the applied entries above `settledIndex`.
 */
import { WeirError } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import type { Tasks } from '#runtime/tasks';
import { type Deferred, deferred } from '#runtime/waiting';
import type { BucketLog } from './log/bucket-log.ts';
import { type Image, type LogDriver, type Tail, historyOf } from './log/driver.ts';
import { type Entry, type EntryWriter, follows } from './log/entry.ts';
import { LogState } from './log/log-state.ts';
import type { Replica } from './replica/replica.ts';
import type { RowChange } from './types.ts';

const CONCURRENT_COPIES = 16;

export interface MetadataParts {
  runtime: Runtime;
  tasks: Tasks;
  replica: Replica;
  driver: LogDriver;
  bucket: BucketLog;
  writer: EntryWriter;
}

type Listener = (changes: readonly RowChange[]) => void;

export class Follower {
  state = new LogState();
  settledIndex = 0;
  /** The size of all entries applied. */
  appliedBytes = 0;
  private unsettled: Entry[] = [];
  /** Entries that were applied here, and that a rebuild showed not to be in the log. */
  private readonly lost = new WeakSet<Entry>();
  private readonly listeners = new Set<Listener>();
  private nextRead: Deferred<void> | undefined;
  private isReading = false;
  private rebuild: 'no' | 'wanted' | 'loading' = 'no';
  private copying: Promise<void> | undefined;

  constructor(
    private readonly parts: MetadataParts,
    image: Image,
  ) {
    this.install(image);
  }

  onChange(listener: Listener): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Applies those of these entries that come next. False if it takes a `catchUp` to get the rest. */
  offer({ entries, settledIndex }: Tail): boolean {
    this.parts.tasks.signal.throwIfAborted();
    if (this.rebuild === 'loading') return false;
    for (const entry of entries) {
      const { cursor } = this.state;
      if (entry.generation === cursor.generation && entry.index <= cursor.index) continue;
      if (!follows(entry, cursor)) return false;
      const changes = this.parts.replica.apply(entry.effects);
      this.state.advance(entry);
      this.appliedBytes += entry.bytes.length;
      this.unsettled.push(entry);
      this.markSettled(Math.max(entry.settledIndex, Math.min(settledIndex, entry.index)));
      this.announce(changes);
    }
    return true;
  }

  /** Callers share a read, but only one that starts after their call. */
  async catchUp(): Promise<void> {
    this.parts.tasks.signal.throwIfAborted();
    const { promise } = (this.nextRead ??= deferred());
    if (!this.isReading) this.parts.tasks.spawn('reading the metadata log', (signal) => this.serveReads(signal));
    return promise;
  }

  /** The last entry applied, unless it is settled. */
  get newestUnsettled(): Entry | undefined {
    return this.unsettled.at(-1);
  }

  /** Tries once to settle the log up to an entry that `newestUnsettled` gave. False if that entry was lost with etcd. */
  async settle(entry: Entry | undefined): Promise<boolean> {
    while (entry && !this.lost.has(entry) && entry.index > this.settledIndex) {
      await (this.copying ??= this.copy().finally(() => (this.copying = undefined)));
    }
    return !entry || !this.lost.has(entry);
  }

  private async copy(): Promise<void> {
    const { bucket, writer, tasks } = this.parts;
    const entries = this.unsettled.slice(0, CONCURRENT_COPIES);
    const last = entries.at(-1)!;
    const outcome = await bucket.archive(entries, writer.id, tasks.signal);
    if (!this.unsettled.includes(last)) return;
    if (outcome === 'settled') return this.markSettled(last.index);
    if (this.rebuild === 'no') this.rebuild = 'wanted';
    await this.catchUp();
    if (this.unsettled[0] === entries[0])
      throw new WeirError('retriable', `${bucket.location} does not confirm a metadata entry`);
  }

  private markSettled(index: number): void {
    if (index <= this.settledIndex) return;
    this.settledIndex = index;
    this.unsettled = this.unsettled.filter((entry) => entry.index > index);
  }

  private async serveReads(signal: AbortSignal): Promise<void> {
    this.isReading = true;
    while (this.nextRead) {
      const { resolve, reject } = this.nextRead;
      this.nextRead = undefined;
      await this.read(signal).then(resolve, reject);
    }
    this.isReading = false;
  }

  private async read(signal: AbortSignal): Promise<void> {
    const { driver } = this.parts;
    signal.throwIfAborted();
    if (this.rebuild === 'no') {
      const tail = await driver.read(this.state.cursor, signal);
      if (tail !== 'rebuild' && this.offer(tail)) return;
    }
    this.rebuild = 'loading';
    let image: Image;
    try {
      image = await driver.load(this.state.cursor, signal);
    } finally {
      this.rebuild = 'no';
    }
    signal.throwIfAborted();
    if (image.state.clusterId !== this.state.clusterId) {
      throw new WeirError('corrupt', `${this.parts.bucket.location} no longer holds the metadata of this cluster`);
    }
    this.install(image);
    this.parts.runtime.log.info({ ...this.state.cursor }, 'rebuilt the metadata replica');
  }

  private install(image: Image): void {
    const changes = this.parts.replica.rebuild(historyOf(image));
    const { state, entries, settledIndex } = image;
    for (const entry of this.unsettled) {
      const isReplaced = entries.some(({ index, id }) => index === entry.index && id !== entry.id);
      if (isReplaced || state.isCutOff(entry) || entry.index > state.cursor.index) this.lost.add(entry);
    }
    // Those that wait for an entry know it by its identity.
    const known = new Map(this.unsettled.map((entry) => [entry.id, entry]));
    this.unsettled = entries.filter(({ index }) => index > settledIndex).map((entry) => known.get(entry.id) ?? entry);
    this.state = state;
    this.settledIndex = settledIndex;
    for (const { bytes } of entries) this.appliedBytes += bytes.length;
    this.announce(changes);
  }

  private announce(changes: readonly RowChange[]): void {
    if (changes.length === 0) return;
    for (const listener of [...this.listeners]) {
      try {
        if (this.listeners.has(listener)) listener(changes);
      } catch (error) {
        this.parts.runtime.fatal(error);
      }
    }
  }
}
