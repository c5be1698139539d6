/** Reads a topic without a group, and after a failure goes on from where it was. */
import { StreamService } from '#proto/generated/weir/v1/stream_pb';
import { TopicService } from '#proto/generated/weir/v1/topic_pb';
import { checkWhole, MAX_INT32, type Position, wirePosition } from './arguments.ts';
import { Backoff, endedError, type Link } from './link.ts';
import { recordsOf, type StoredRecord } from './records.ts';

export interface ReadOptions {
  /** 'earliest' by default. With offsets, partitions that are not named start at the earliest. */
  from?: Position;
  /** By default all of them. */
  partitions?: readonly number[];
  /** Waits for new records for ever. Otherwise the loop ends where the topic ended when it began. */
  follow?: boolean;
  /** Also gives the records of open and aborted transactions. */
  readUncommitted?: boolean;
}

/** To be iterated once, by record or by batch. */
export class Reader implements AsyncIterable<StoredRecord> {
  private readonly stopping = new AbortController();

  constructor(
    private readonly link: Link,
    readonly topic: string,
    private readonly options: ReadOptions,
    private readonly onClose: () => void,
  ) {
    wirePosition(options.from);
    for (const partition of options.partitions ?? []) checkWhole('partition', partition, 0, MAX_INT32);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<StoredRecord> {
    for await (const records of this.batches()) {
      for (const record of records) {
        if (this.stopping.signal.aborted) return;
        yield record;
      }
    }
  }

  /** Consecutive records of one partition at a time. */
  async *batches(): AsyncGenerator<StoredRecord[]> {
    try {
      yield* this.read();
    } catch (error) {
      if (!this.stopping.signal.aborted) throw error;
    } finally {
      this.onClose();
    }
  }

  /** Ends the loop after the record that it is on. */
  stop(): void {
    this.stopping.abort();
  }

  private async *read(): AsyncGenerator<StoredRecord[]> {
    const { link, topic } = this;
    const { signal } = this.stopping;
    const { follow = false, readUncommitted } = this.options;
    const partitions = this.options.partitions?.slice();
    const positions = await this.startOffsets();
    const ends = new Map<number, number>();
    const backoff = new Backoff();
    let failingSinceMs: number | undefined;
    for (;;) {
      const { connection } = link;
      const offsets = [...positions].map(([partition, offset]) => ({ partition, offset }));
      const request = { topic, partitions, follow, readUncommitted, from: offsets[0] && wirePosition(offsets) };
      try {
        for await (const { batch } of connection.serverStream(StreamService.method.read, request, { signal })) {
          signal.throwIfAborted();
          link.answered();
          const { partition, nextOffset, endOffset } = batch!;
          if (!follow && !ends.has(partition)) ends.set(partition, Number(endOffset));
          const end = ends.get(partition) ?? Infinity;
          const records = recordsOf(batch!).filter(({ offset }) => offset < end);
          // Each new stream opens with empty batches, which are no sign that a failure has passed.
          if (records.length > 0) {
            failingSinceMs = undefined;
            backoff.reset();
          }
          // An untouched partition is left unnamed, so that it still starts at the earliest if that has moved.
          if (batch!.records.length > 0 || positions.has(partition)) positions.set(partition, Number(nextOffset));
          if (records.length > 0) yield records;
        }
        if (!follow) return;
        throw endedError();
      } catch (cause) {
        signal.throwIfAborted();
        const error = link.failed(connection, cause);
        failingSinceMs ??= performance.now();
        if (!link.mayPass(error) || (!follow && performance.now() - failingSinceMs > link.timeoutMs)) throw error;
        await backoff.pause(signal);
      }
    }
  }

  /** A time or the end is turned into offsets once, so that a second stream skips nothing. */
  private async startOffsets(): Promise<Map<number, number>> {
    const { from = 'earliest', partitions } = this.options;
    if (from === 'earliest') return new Map();
    if (from !== 'latest' && !(from instanceof Date)) return new Map(from.map((at) => [at.partition, at.offset]));
    const request = { name: this.topic, at: wirePosition(from) };
    const { offsets } = await this.link.call(TopicService.method.listOffsets, request, this.stopping.signal);
    const wanted = offsets.filter(({ partition }) => !partitions?.length || partitions.includes(partition));
    return new Map(wanted.map(({ partition, offset }) => [partition, Number(offset)]));
  }
}
