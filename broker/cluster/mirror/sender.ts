/**
 * The owner's end of one mirror epoch: it sends the WAL's frames, and knows how far the mirror has confirmed them.
 *
 * - The epoch starts at the WAL's end at a moment after its entry has settled. No earlier frame is vouched for.
 * - Each message continues the last. It may skip only frames that are committed or that wait for a commit anyway.
 */
import { isTransient, messageOf } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import type { Runtime } from '#runtime/runtime';
import { MiB } from '#runtime/sizes';
import type { Safety, WalWriter } from '#broker/streams/wal-writer';
import { Message, type Channel } from '../peers/channel.ts';
import { encodeNumbers, numberAt } from './messages.ts';

const SPAN_BYTES = MiB;
/** With frames unconfirmed for this long, acknowledgements also look to the bucket. */
const STALL_MS = 250;
/** A connection that is silent for this long may be the fault itself, and is replaced. */
const SILENCE_MS = 3000;

/** Frames that lie together in the WAL. */
interface Span {
  position: number;
  endPosition: number;
}

export class MirrorSender implements Safety {
  readonly fromPosition: number;
  toPosition: number;
  flowing = false;
  /** When the mirror last said anything, and when it was last seen to be keeping up. */
  heardAtMs: number;
  keptUpAtMs: number;
  sentBytes = 0;
  /** Why the last connection ended. */
  trouble = 'it has not answered';

  /** Neither confirmed nor known to be committed. The first `sentSpans` have been sent on this connection. */
  private readonly spans = new Queue<Span>();
  private sentSpans = 0;
  private sentPosition = 0;
  private channel: Channel | undefined;
  private state: 'opening' | 'ready' | 'blocked' | 'reading' = 'opening';
  private scheduled = false;
  private attachedAtMs = 0;

  constructor(
    private readonly runtime: Runtime,
    private readonly writer: WalWriter,
    private readonly epoch: { incarnationId: number; mirrorEpoch: number },
  ) {
    this.fromPosition = this.toPosition = writer.log.endPosition;
    this.heardAtMs = this.keptUpAtMs = runtime.clock.monotonicMs();
  }

  get connected(): boolean {
    return this.channel !== undefined;
  }

  appended(position: number, endPosition: number): void {
    const { spans } = this;
    const last = spans.length > this.sentSpans ? spans.at(spans.length - 1) : undefined;
    if (last?.endPosition === position && endPosition - last.position <= SPAN_BYTES) last.endPosition = endPosition;
    else spans.push({ position, endPosition });
    if (this.scheduled) return;
    this.scheduled = true;
    this.runtime.clock.defer(this.sendScheduled);
  }

  /** Opens or resumes the copy on a new connection. The mirror answers with how far it has come. */
  attach(channel: Channel): void {
    this.channel = channel;
    this.state = 'opening';
    this.attachedAtMs = this.runtime.clock.monotonicMs();
    channel.events = {
      message: (type, payload) => this.confirmed(type, payload),
      drain: () => {
        if (this.state === 'blocked') this.state = 'ready';
        this.send();
      },
      close: (reason) => {
        this.channel = undefined;
        this.trouble = reason.message;
        this.stall();
      },
    };
    const { incarnationId, mirrorEpoch } = this.epoch;
    channel.send(Message.openCopy, encodeNumbers(incarnationId, mirrorEpoch, this.fromPosition));
    if (channel.closure) channel.events.close(channel.closure);
  }

  /** Call it several times a second. It notices a stall, and lets an idle mirror show that it is there. */
  tick(): void {
    const nowMs = this.runtime.clock.monotonicMs();
    if (nowMs - this.keptUpAtMs > STALL_MS && this.spans.length > 0) this.stall();
    if (nowMs - Math.max(this.heardAtMs, this.attachedAtMs) > SILENCE_MS) this.disconnect('it has fallen silent');
    if (!this.flowing) this.dropCommitted();
    if (this.state === 'ready' && this.spans.length === 0) {
      this.channel?.send(Message.frames, encodeNumbers(this.sentPosition, this.sentPosition));
    }
  }

  disconnect(cause: string): void {
    this.channel?.close(cause);
  }

  private stall(): void {
    if (!this.flowing) return;
    this.flowing = false;
    this.writer.hurry();
  }

  private confirmed(type: number, payload: Buffer): void {
    const position = numberAt(payload, 0);
    if (type !== Message.confirm || position < this.toPosition || position > this.writer.log.endPosition) {
      throw new Error('the mirror confirmed what was not sent');
    }
    const { spans } = this;
    const progressed = position > this.toPosition;
    this.toPosition = position;
    while ((spans.peek()?.endPosition ?? Infinity) <= position) {
      spans.shift();
      this.sentSpans = Math.max(0, this.sentSpans - 1);
    }
    this.heardAtMs = this.runtime.clock.monotonicMs();
    // A mirror whose disk hangs still answers, and commits still empty the spans.
    if (progressed || (spans.length === 0 && position >= this.sentPosition) || this.state === 'opening') {
      this.keptUpAtMs = this.heardAtMs;
      this.flowing = true;
    }
    if (this.state === 'opening') {
      this.state = 'ready';
      this.sentSpans = 0;
      this.sentPosition = position;
      this.send();
    }
    this.writer.advance();
  }

  /** What is committed needs no mirror, and the WAL may no longer hold it. */
  private dropCommitted(): void {
    while ((this.spans.peek()?.endPosition ?? Infinity) <= this.writer.committedPosition) {
      this.spans.shift();
      this.sentSpans = Math.max(0, this.sentSpans - 1);
    }
  }

  private readonly sendScheduled = (): void => {
    this.scheduled = false;
    this.send();
  };

  private send(): void {
    const { log, committedPosition } = this.writer;
    this.dropCommitted();
    for (let span; this.channel && this.state === 'ready' && (span = this.spans.at(this.sentSpans));) {
      const { channel } = this;
      const { endPosition } = span;
      const position = Math.max(span.position, committedPosition, this.sentPosition);
      const bytes = this.runtime.buffers.take(endPosition - position);
      this.sentSpans++;
      if (position >= log.cachedPosition) {
        log.copyCached(position, bytes.length, bytes, 0);
        this.transmit(channel, bytes, endPosition);
        continue;
      }
      this.state = 'reading';
      log.read(position, bytes).then(
        () => {
          if (this.channel !== channel) return;
          this.transmit(channel, bytes, endPosition);
          this.send();
        },
        (error: unknown) => (isTransient(error) ? channel.close(messageOf(error)) : this.runtime.fatal(error)),
      );
    }
  }

  private transmit(channel: Channel, bytes: Buffer, endPosition: number): void {
    const hasRoom = channel.sendLoan(Message.frames, encodeNumbers(this.sentPosition, endPosition), bytes);
    this.state = hasRoom ? 'ready' : 'blocked';
    this.sentPosition = endPosition;
    this.sentBytes += bytes.length;
  }
}
