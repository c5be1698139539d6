import type { BufferPool } from '#runtime/buffer-pool';
import { messageOf, retriable, type WeirError } from '#runtime/errors';
import type { Socket } from '#runtime/network';
import { KiB, MiB } from '#runtime/sizes';

const HEADER_BYTES = 5;
const EMPTY = Buffer.alloc(0);
/** Before a peer has proved itself. */
const MAX_HANDSHAKE_BYTES = KiB;
/** Above the largest batch that a WAL frame or a forwarded call can hold. */
const MAX_MESSAGE_BYTES = 128 * MiB;

/** The kinds of message between brokers. These numbers are part of the peer format. */
export const Message = {
  challenge: 1,
  proof: 2,
  welcome: 3,
  refusal: 4,
  call: 10,
  answer: 11,
  failure: 12,
  cancel: 13,
  openCopy: 20,
  frames: 21,
  confirm: 22,
} as const;

export interface ChannelEvents {
  /** If it throws, the channel closes. The payload of `frames` is only lent; any other may be kept. */
  message(type: number, payload: Buffer): void;
  drain?(): void;
  close(reason: WeirError): void;
}

/** Whole messages over a socket: a 32-bit length, a type byte, and the payload. */
export class Channel {
  closure: WeirError | undefined;
  private maxBytes = MAX_HANDSHAKE_BYTES;
  private header: Buffer = EMPTY;
  private incoming: { type: number; payload: Buffer; filled: number } | undefined;

  constructor(
    private readonly socket: Socket,
    private readonly buffers: BufferPool,
    public events: ChannelEvents,
  ) {
    socket.start({
      data: (chunk) => this.receive(chunk),
      drain: () => this.events.drain?.(),
      close: (error) => this.close(error?.message ?? 'the peer closed the connection'),
    });
  }

  /** Lifts the bound that holds for strangers. */
  trust(): void {
    this.maxBytes = MAX_MESSAGE_BYTES;
  }

  /** False asks the sender to wait for `drain`. */
  send(type: number, ...parts: Buffer[]): boolean {
    return this.write(type, parts);
  }

  /** Like `send`, where `loan` is the last part, and goes back to the pool once it has been sent. */
  sendLoan(type: number, head: Buffer, loan: Buffer): boolean {
    return this.write(type, [head, loan], () => this.buffers.giveBack(loan));
  }

  private write(type: number, parts: Buffer[], sent?: () => void): boolean {
    if (this.closure) return false;
    const header = Buffer.allocUnsafe(HEADER_BYTES);
    header.writeUInt32BE(parts.reduce((sum, part) => sum + part.length, 0));
    header[4] = type;
    return this.socket.write([header, ...parts], sent);
  }

  pause(): void {
    this.socket.pause();
  }

  resume(): void {
    this.socket.resume();
  }

  /** Tells the peer why, and closes. */
  refuse(cause: string): void {
    if (this.closure) return;
    this.send(Message.refusal, Buffer.from(cause).subarray(0, MAX_HANDSHAKE_BYTES));
    this.socket.end();
    this.ended(cause);
  }

  close(cause: string): void {
    if (this.closure) return;
    this.socket.destroy();
    this.ended(cause);
  }

  private ended(cause: string): void {
    this.closure = retriable('BROKER_NOT_AVAILABLE', cause);
    this.events.close(this.closure);
  }

  private receive(chunk: Buffer): void {
    for (let at = 0; at < chunk.length && !this.closure;) {
      if (!this.incoming) {
        const taken = chunk.subarray(at, at + HEADER_BYTES - this.header.length);
        const header = this.header.length === 0 ? taken : Buffer.concat([this.header, taken]);
        at += taken.length;
        this.header = header.length < HEADER_BYTES ? Buffer.from(header) : EMPTY;
        if (header.length < HEADER_BYTES) return;
        const sizeBytes = header.readUInt32BE(0);
        if (sizeBytes > this.maxBytes) return this.close(`a message of ${sizeBytes} bytes is over the limit`);
        const type = header[4]!;
        if (type === Message.frames && at + sizeBytes <= chunk.length) {
          this.deliver(type, chunk.subarray(at, (at += sizeBytes)));
          continue;
        }
        const payload = type === Message.frames ? this.buffers.take(sizeBytes) : Buffer.allocUnsafe(sizeBytes);
        this.incoming = { type, payload, filled: 0 };
      }
      const { incoming } = this;
      const copied = chunk.copy(incoming.payload, incoming.filled, at);
      at += copied;
      incoming.filled += copied;
      if (incoming.filled < incoming.payload.length) return;
      this.incoming = undefined;
      this.deliver(incoming.type, incoming.payload);
      this.buffers.giveBack(incoming.payload);
    }
  }

  private deliver(type: number, payload: Buffer): void {
    if (type === Message.refusal) return this.close(`the peer refused: ${payload.toString()}`);
    try {
      this.events.message(type, payload);
    } catch (error) {
      this.refuse(messageOf(error));
    }
  }
}
