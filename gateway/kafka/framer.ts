import { NO_BYTES } from '#protocol/api';
import { readInt32 } from '#protocol/int64';
import { SIZE_PREFIX_BYTES } from '#protocol/messages';
import type { BufferPool } from '#runtime/buffer-pool';
import { invalid, type WeirError } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { KiB } from '#runtime/sizes';

/** An API key, a version and a correlation id. */
export const MIN_FRAME_BYTES = 8;
/** Frames below this that arrive together share one buffer. */
const SMALL_FRAME_BYTES = 16 * KiB;
/** A frame's buffer is at most this many times what has arrived of it, so a size that is only claimed costs nothing. */
const GROWTH = 16;
const TLS_HANDSHAKE = 0x1603;

/** Other protocols' first bytes read as an absurd size. Naming them saves the user a search. */
function describeBadSize(sizeBytes: number, maxBytes: number): string {
  const prefix = Buffer.alloc(SIZE_PREFIX_BYTES);
  prefix.writeInt32BE(sizeBytes);
  if (/^(GET |PUT |POST|HEAD|PRI |OPTI|DELE|PATC|CONN)/.test(prefix.toString('latin1'))) {
    return 'the client speaks HTTP, and this is the Kafka port';
  }
  if (sizeBytes >> 16 === TLS_HANDSHAKE) return 'the client speaks TLS, and this port is plain text';
  return `a request of ${sizeBytes} bytes; the limits are ${MIN_FRAME_BYTES} and ${maxBytes}`;
}

/** Small frames with their prefixes, of which those before `at` have been taken. */
interface Run {
  readonly bytes: Buffer;
  at: number;
}

/** Cuts a byte stream into size-prefixed frames, copying each byte once. A large frame is a loan from the pool. */
export class Framer {
  /** Received and not yet returned by `next`, less the size prefixes that have been read. */
  bufferedBytes = 0;
  /** The bounds apply to the sizes that arrive from now on. */
  minFrameBytes = MIN_FRAME_BYTES;
  private readonly whole = new Queue<Run | Buffer>();
  private prefix = 0;
  private prefixBytes = 0;
  /** The frame whose prefix has been read. */
  private arriving: { sizeBytes: number; bytes: Buffer; filled: number } | undefined;
  private failure: WeirError | undefined;

  constructor(
    private readonly buffers: BufferPool,
    public maxFrameBytes: number,
  ) {}

  /** Whether the stream could end here without cutting a frame short. */
  get isEmpty(): boolean {
    return this.bufferedBytes === 0 && !this.arriving;
  }

  /** How much of the frame that is arriving has yet to come. */
  get missingBytes(): number {
    return this.arriving ? this.arriving.sizeBytes - this.arriving.filled : 0;
  }

  /** Keeps nothing of `chunk` itself. */
  push(chunk: Buffer): void {
    this.bufferedBytes += chunk.length;
    for (let at = 0; at < chunk.length && !this.failure;) {
      if (this.arriving) {
        at += this.fill(this.arriving, chunk, at);
        continue;
      }
      const end = this.prefixBytes === 0 ? this.endOfSmallFrames(chunk, at) : at;
      if (end === at) {
        this.readPrefix(chunk[at++]!);
        continue;
      }
      const bytes = Buffer.allocUnsafe(end - at);
      at += chunk.copy(bytes, 0, at, end);
      this.whole.push({ bytes, at: 0 });
    }
  }

  /** The next whole frame, without its prefix. Throws an `invalid` error at a size out of bounds. */
  next(): Buffer | undefined {
    const first = this.whole.peek();
    if (!first && this.failure) throw this.failure;
    if (!first) return undefined;
    if (first instanceof Uint8Array) {
      this.whole.shift();
      this.bufferedBytes -= first.length;
      return first;
    }
    const start = first.at + SIZE_PREFIX_BYTES;
    first.at = start + readInt32(first.bytes, first.at);
    if (first.at === first.bytes.length) this.whole.shift();
    this.bufferedBytes -= SIZE_PREFIX_BYTES + first.at - start;
    return first.bytes.subarray(start, first.at);
  }

  clear(): void {
    while (this.whole.length > 0) this.whole.shift();
    this.arriving = this.failure = undefined;
    this.bufferedBytes = this.prefixBytes = 0;
  }

  private endOfSmallFrames(chunk: Buffer, at: number): number {
    const limitBytes = Math.min(SMALL_FRAME_BYTES, this.maxFrameBytes);
    while (at + SIZE_PREFIX_BYTES <= chunk.length) {
      const sizeBytes = readInt32(chunk, at);
      const end = at + SIZE_PREFIX_BYTES + sizeBytes;
      if (sizeBytes < MIN_FRAME_BYTES || sizeBytes > limitBytes || end > chunk.length) break;
      at = end;
    }
    return at;
  }

  private readPrefix(byte: number): void {
    const sizeBytes = (this.prefix = (this.prefix << 8) | byte);
    if (++this.prefixBytes < SIZE_PREFIX_BYTES) return;
    this.prefixBytes = 0;
    this.bufferedBytes -= SIZE_PREFIX_BYTES;
    if (sizeBytes < this.minFrameBytes || sizeBytes > this.maxFrameBytes) {
      this.failure = invalid('INVALID_REQUEST', describeBadSize(sizeBytes, this.maxFrameBytes));
    } else {
      this.arriving = { sizeBytes, bytes: NO_BYTES, filled: 0 };
    }
  }

  /** Returns how much of `chunk` the frame took. */
  private fill(frame: NonNullable<Framer['arriving']>, chunk: Buffer, at: number): number {
    const neededBytes = Math.min(frame.sizeBytes, frame.filled + chunk.length - at);
    if (frame.bytes.length < neededBytes) {
      const grown = this.buffers.take(Math.min(frame.sizeBytes, GROWTH * neededBytes));
      frame.bytes.copy(grown, 0, 0, frame.filled);
      this.buffers.giveBack(frame.bytes);
      frame.bytes = grown;
    }
    const copied = chunk.copy(frame.bytes, frame.filled, at);
    frame.filled += copied;
    if (frame.filled === frame.sizeBytes) {
      this.whole.push(frame.bytes);
      this.arriving = undefined;
    }
    return copied;
  }
}
