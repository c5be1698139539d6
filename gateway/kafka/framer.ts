import { readInt32 } from '#protocol/int64';
import { SIZE_PREFIX_BYTES } from '#protocol/messages';
import { invalid } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { KiB } from '#runtime/sizes';

/** An API key, a version and a correlation id. */
const MIN_FRAME_BYTES = 8;
/** Smaller chunks are joined, or a client that sends a byte at a time would cost a Buffer for each. */
const TRICKLE_BYTES = KiB;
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

/**
 * Cuts a byte stream into size-prefixed frames. A frame inside one chunk is a view of it; one that spans chunks is
 * copied once, when all of it has arrived. Nothing is allocated for a size that is only claimed.
 */
export class Framer {
  /** Received and not yet returned by `next`, less a size prefix that has been read. */
  bufferedBytes = 0;
  private readonly chunks = new Queue<Buffer>();
  /** The chunk after those in `chunks`, held back while it may still be joined. */
  private trickle: Buffer | undefined;
  /** How much of the first chunk has been taken. */
  private at = 0;
  /** The size of the frame that is arriving, or -1 before its prefix has. */
  private frameBytes = -1;

  constructor(private readonly maxFrameBytes: number) {}

  /** Whether the stream could end here without cutting a frame short. */
  get isEmpty(): boolean {
    return this.bufferedBytes === 0 && this.frameBytes < 0;
  }

  /** How much of the frame that is arriving has yet to come. */
  get missingBytes(): number {
    return Math.max(this.frameBytes - this.bufferedBytes, 0);
  }

  push(chunk: Buffer): void {
    this.bufferedBytes += chunk.length;
    if (chunk.length < TRICKLE_BYTES && this.chunks.length > 0) {
      this.trickle = this.trickle ? Buffer.concat([this.trickle, chunk]) : chunk;
      if (this.trickle.length >= TRICKLE_BYTES) this.queueTrickle();
    } else {
      this.queueTrickle();
      this.chunks.push(chunk);
    }
  }

  /** The next whole frame, without its prefix. Throws an `invalid` error at a size out of bounds. */
  next(): Buffer | undefined {
    if (this.frameBytes < 0) {
      if (this.bufferedBytes < SIZE_PREFIX_BYTES) return undefined;
      const sizeBytes = this.takeSize();
      if (sizeBytes < MIN_FRAME_BYTES || sizeBytes > this.maxFrameBytes) {
        throw invalid('INVALID_REQUEST', describeBadSize(sizeBytes, this.maxFrameBytes));
      }
      this.frameBytes = sizeBytes;
    }
    if (this.bufferedBytes < this.frameBytes) return undefined;
    const frame = this.take(this.frameBytes);
    this.frameBytes = -1;
    return frame;
  }

  clear(): void {
    while (this.chunks.length > 0) this.chunks.shift();
    this.trickle = undefined;
    this.bufferedBytes = this.at = 0;
    this.frameBytes = -1;
  }

  private takeSize(): number {
    const first = this.first();
    if (first.length - this.at < SIZE_PREFIX_BYTES) return readInt32(this.take(SIZE_PREFIX_BYTES), 0);
    const sizeBytes = readInt32(first, this.at);
    this.advance(first, SIZE_PREFIX_BYTES);
    return sizeBytes;
  }

  private take(sizeBytes: number): Buffer {
    const first = this.first();
    if (first.length - this.at >= sizeBytes) {
      const view = first.subarray(this.at, this.at + sizeBytes);
      this.advance(first, sizeBytes);
      return view;
    }
    const joined = Buffer.allocUnsafe(sizeBytes);
    for (let filled = 0; filled < sizeBytes;) {
      const chunk = this.first();
      const copied = chunk.copy(joined, filled, this.at);
      filled += copied;
      this.advance(chunk, copied);
    }
    return joined;
  }

  private first(): Buffer {
    return this.chunks.peek()!;
  }

  private advance(first: Buffer, sizeBytes: number): void {
    this.bufferedBytes -= sizeBytes;
    this.at += sizeBytes;
    if (this.at < first.length) return;
    this.chunks.shift();
    this.at = 0;
    if (this.chunks.length === 0) this.queueTrickle();
  }

  private queueTrickle(): void {
    if (this.trickle) this.chunks.push(this.trickle);
    this.trickle = undefined;
  }
}
