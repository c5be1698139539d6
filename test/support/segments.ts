import { sealSegment } from '#objectstore/segment';
import type { LocatedRange } from '#objectstore/segment-types';
import { buildBatch } from '#protocol/records';

export interface ModelBatch {
  baseOffset: number;
  endOffset: number;
  maxTimestamp: number;
  bytes: Buffer;
}

export interface BatchShape {
  valueBytes?: number;
  records?: number;
  /** Offsets to skip first. */
  gap?: number;
  timestamp?: number;
}

/** A stream as a plain list of batches: the judge of what is read back from segments. */
export class ModelStream {
  readonly batches: ModelBatch[] = [];
  readonly ranges: LocatedRange[] = [];
  unsealed: Buffer[] = [];
  sealedOffset = 0;

  constructor(readonly id: number) {}

  get endOffset(): number {
    return this.batches.at(-1)?.endOffset ?? 0;
  }

  append({ valueBytes = 100, records = 1, gap = 0, timestamp }: BatchShape = {}): this {
    const baseOffset = this.endOffset + gap;
    const maxTimestamp = timestamp ?? 1000 + baseOffset;
    const record = { timestamp: maxTimestamp, value: Buffer.alloc(valueBytes, `<${this.id}@${baseOffset}>`) };
    const bytes = buildBatch({ baseOffset, records: Array(records).fill(record) });
    this.batches.push({ baseOffset, endOffset: baseOffset + records, maxTimestamp, bytes });
    this.unsealed.push(bytes);
    return this;
  }

  appendMany(count: number, shape?: BatchShape): this {
    for (let made = 0; made < count; made++) this.append(shape);
    return this;
  }

  /** The batches that end above `offset`. */
  bytesFrom(offset: number): Buffer {
    return Buffer.concat(this.batches.filter(({ endOffset }) => endOffset > offset).map(({ bytes }) => bytes));
  }
}

export function modelStreams(count: number): ModelStream[] {
  return Array.from({ length: count }, (_, at) => new ModelStream(2 * (at + 1)));
}

/** Seals what the streams, in order of id, have gained since the last time. */
export function sealStreams(streams: readonly ModelStream[]) {
  const sources = streams.filter(({ unsealed }) => unsealed.length > 0);
  const data = Buffer.concat(sources.flatMap(({ unsealed }) => unsealed));
  const runs = sources.map((stream) => {
    const sizeBytes = stream.unsealed.reduce((total, { length }) => total + length, 0);
    const run = { streamId: stream.id, startOffset: stream.sealedOffset, sizeBytes };
    stream.unsealed = [];
    stream.sealedOffset = stream.endOffset;
    return run;
  });
  const { trailer, ranges } = sealSegment(data, runs);
  return { object: Buffer.concat([data, trailer]), ranges, sources };
}

/** Seals the streams into a new entry of `objects`, and adds to each stream's ranges. */
export function sealInto(objects: Map<string, Buffer>, streams: readonly ModelStream[]): string {
  const key = `segments/${objects.size}`;
  const { object, ranges, sources } = sealStreams(streams);
  objects.set(key, object);
  ranges.forEach((range, at) => sources[at].ranges.push({ ...range, key, segmentBytes: object.length }));
  return key;
}

/** The end offset of the last of some whole batches, read without Weir's accessors. */
export function endOfBatches(bytes: Buffer): number {
  let last = 0;
  for (let at = 0; at < bytes.length; at += 12 + bytes.readInt32BE(at + 8)) last = at;
  return Number(bytes.readBigInt64BE(last)) + bytes.readInt32BE(last + 23) + 1;
}
