/**
 * The mirror's end: copies of peers' WALs in this broker's folder.
 *
 * - A copy opens only when a caught-up replica names this WAL for that live incarnation at that mirror epoch.
 * - It confirms only a gapless, durable prefix from the position that the owner first stated. A copy left by an earlier
 *   process is never continued, and neither is a closed one: the owner must start a new epoch.
 * - Frames are freed only when a settled entry shows them committed.
 */
import type { Metadata } from '#metadata/types';
import { isTransient, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import type { Tasks } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import { parseFrames } from '#wal/frame';
import type { FrameLog, LogOptions, WalFolder } from '#wal/types';
import { copyLogName } from '../log-names.ts';
import { Message, type Channel } from '../peers/channel.ts';
import type { Conversation } from '../peers/listener.ts';
import { encodeNumbers, numberAt } from './messages.ts';

const FRAMES_ROW_BYTES = 16;

/** The same point in the owner's WAL and in the copy. */
interface Mark {
  ownerPosition: number;
  position: number;
}

class Copy {
  channel: Channel | undefined;
  closed = false;
  private received: number;
  private confirmed: number;
  private readonly unconfirmed = new Queue<Mark>();
  private readonly unreleased = new Queue<Mark>();
  private lastStep = 0;
  private markedPosition = -1;
  private freedPosition = 0;
  /** Whether a new connection waits to be told where to go on. */
  private resuming = false;

  constructor(
    readonly incarnationId: number,
    readonly log: FrameLog,
    readonly firstPosition: number,
    /** The grain in which frames are freed. */
    private readonly stepBytes: number,
  ) {
    this.received = this.confirmed = firstPosition;
  }

  get heldBytes(): number {
    return this.log.endPosition - this.freedPosition;
  }

  attach(channel: Channel): void {
    this.channel?.close('the owner has connected again');
    this.channel = channel;
    this.resuming = true;
    this.confirm();
  }

  receive(payload: Buffer): void {
    const [from, to] = [numberAt(payload, 0), numberAt(payload, 1)];
    const bytes = payload.subarray(FRAMES_ROW_BYTES);
    if (this.closed) throw new Error('the copy is closed');
    if (this.resuming || from !== this.received || to - bytes.length < from) throw new Error('frames are missing');
    if (to === from) return this.sendConfirmation();
    for (const frame of parseFrames(bytes, to - bytes.length)) this.log.append(frame);
    this.received = to;
    this.unconfirmed.push({ ownerPosition: to, position: this.log.endPosition });
  }

  /** Tells the owner how far the copy is durable. */
  confirm(): void {
    const before = this.confirmed;
    while ((this.unconfirmed.peek()?.position ?? Infinity) <= this.log.durablePosition) {
      const mark = this.unconfirmed.shift()!;
      this.confirmed = mark.ownerPosition;
      if (mark.position - this.lastStep < this.stepBytes && mark.position !== this.markedPosition) continue;
      this.lastStep = mark.position;
      this.unreleased.push(mark);
    }
    if (this.resuming ? this.confirmed === this.received : this.confirmed > before) this.sendConfirmation();
  }

  /** Makes the present end a point at which frames are freed, and returns it as a position in the copy. */
  markEnd(): number {
    const { endPosition } = this.log;
    this.markedPosition = endPosition;
    if (this.unconfirmed.length === 0 && endPosition > this.lastStep) {
      this.lastStep = endPosition;
      this.unreleased.push({ ownerPosition: this.received, position: endPosition });
    }
    return endPosition;
  }

  release(committedPosition: number): void {
    while ((this.unreleased.peek()?.ownerPosition ?? Infinity) <= committedPosition) {
      this.freedPosition = this.unreleased.shift()!.position;
    }
    this.log.trim(this.freedPosition);
  }

  private sendConfirmation(): void {
    this.resuming = false;
    if (!this.closed) this.channel?.send(Message.confirm, encodeNumbers(this.confirmed));
  }
}

export interface CopiesOptions {
  tasks: Tasks;
  metadata: Metadata;
  folder: WalFolder;
  logOptions: LogOptions;
  /** For all copies together. Past it, owners are held back. */
  budgetBytes: number;
}

export class MirrorCopies {
  private readonly copies = new Map<string, Promise<Copy>>();
  private readonly open = new Set<Copy>();
  private readonly paused = new Set<Copy>();

  constructor(private readonly options: CopiesOptions) {}

  get heldBytes(): number {
    let sum = 0;
    for (const copy of this.open) sum += copy.heldBytes;
    return sum;
  }

  /** Serves one owner's connection. */
  converse(channel: Channel): Conversation {
    let copy: Copy | undefined;
    let opening = false;
    const open = async (payload: Buffer, signal: AbortSignal): Promise<void> => {
      try {
        const found = await this.find(payload, signal);
        if (channel.closure) return;
        copy = found;
        this.paused.delete(copy);
        copy.attach(channel);
      } catch (error) {
        channel.refuse(messageOf(error));
        if (!isTransient(error)) throw error;
      }
    };
    return {
      message: (type, payload) => {
        if (type === Message.frames && copy) {
          copy.receive(payload);
          if (this.hasRoom(copy)) return;
          this.paused.add(copy);
          channel.pause();
        } else if (type === Message.openCopy && !opening && payload.length === 24) {
          opening = true;
          this.options.tasks.spawn('opening a mirror copy', (signal) => open(payload, signal));
        } else {
          throw new Error(`message ${type} is out of place`);
        }
      },
      closed() {
        if (copy?.channel === channel) copy.channel = undefined;
      },
    };
  }

  /** Frees what the owners have committed. */
  async release(signal: AbortSignal): Promise<void> {
    const { metadata } = this.options;
    const committed = [...this.open].map((copy) => {
      return { copy, position: metadata.view.incarnations.get(copy.incarnationId)?.committedPosition ?? 0 };
    });
    if (committed.length === 0) return;
    await metadata.whenSettled(signal);
    for (const { copy, position } of committed) if (!copy.closed) copy.release(position);
    this.resume();
  }

  /**
   * Overwrites all that a copy holds by now, once its owner has committed it. False if the copy is not open, or closes.
   * `rest` waits between two looks.
   */
  async scrub(name: string, rest: () => Promise<void>, signal: AbortSignal): Promise<boolean> {
    const copy = await this.copies.get(name)?.catch(() => undefined);
    if (!copy) return false;
    for (const position = copy.markEnd(); !copy.closed && copy.log.releasedPosition < position; await rest()) {
      await this.release(signal);
    }
    if (copy.closed) return false;
    await abortable(copy.log.scrub(), signal);
    return true;
  }

  /** From this call on the copy confirms nothing. Resolves once its writes in flight have ended. */
  async close(name: string): Promise<void> {
    const copy = await this.copies.get(name)?.catch(() => undefined);
    if (!copy) return;
    copy.closed = true;
    copy.channel?.refuse('the copy is closed');
    this.open.delete(copy);
    this.paused.delete(copy);
    await copy.log.close();
    this.copies.delete(name);
    this.resume();
  }

  async closeAll(): Promise<void> {
    await Promise.all([...this.copies.keys()].map((name) => this.close(name)));
  }

  private hasRoom(copy: Copy): boolean {
    return !copy.log.congested && this.heldBytes < this.options.budgetBytes;
  }

  private resume(): void {
    for (const copy of this.paused) {
      if (!this.hasRoom(copy)) continue;
      this.paused.delete(copy);
      copy.channel?.resume();
    }
  }

  private async find(payload: Buffer, signal: AbortSignal): Promise<Copy> {
    const { metadata, folder } = this.options;
    const [incarnationId, mirrorEpoch, firstPosition] = [
      numberAt(payload, 0),
      numberAt(payload, 1),
      numberAt(payload, 2),
    ];
    const name = copyLogName(incarnationId, mirrorEpoch);
    if (!this.copies.has(name)) await metadata.catchUp(signal);
    signal.throwIfAborted();
    const owner = metadata.view.incarnations.get(incarnationId);
    if (owner?.state !== 'live') throw retriable('BROKER_NOT_AVAILABLE', 'that incarnation is fenced');
    if (owner.mirrorEpoch !== mirrorEpoch || owner.mirror?.walId !== folder.id) {
      throw retriable('BROKER_NOT_AVAILABLE', 'this broker is not its mirror at that epoch');
    }
    if (!this.copies.has(name)) {
      if ([...folder.names(), ...folder.sealedNames()].includes(name))
        throw retriable('BROKER_NOT_AVAILABLE', 'that copy is closed');
      this.copies.set(name, this.create(name, { incarnationId, firstPosition }));
    }
    const copy = await this.copies.get(name)!;
    if (copy.closed || copy.firstPosition !== firstPosition)
      throw retriable('BROKER_NOT_AVAILABLE', 'that copy is closed');
    return copy;
  }

  private async create(name: string, start: { incarnationId: number; firstPosition: number }): Promise<Copy> {
    const log = await this.options.folder.create(name, this.options.logOptions);
    const copy = new Copy(start.incarnationId, log, start.firstPosition, this.options.logOptions.fileBytes / 16);
    log.onProgress = () => {
      copy.confirm();
      this.resume();
    };
    this.open.add(copy);
    return copy;
  }
}
