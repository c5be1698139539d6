import { retriable } from '#runtime/errors';
import type { Address, Socket, SocketEvents } from '#runtime/network';
import { spoil } from './buffers.ts';
import type { Life } from './life.ts';
import type { Range, SeededRandom } from './random.ts';

/** What a socket needs of its network. */
export interface Wire {
  readonly random: SeededRandom;
  /** One way. */
  readonly latencyMs: Range;
  /** How often a delivery is cut in two at a random byte. */
  readonly splitChance: number;
  /** `write` returns false once this much is undelivered. */
  readonly highWaterBytes: number;
  readonly sockets: Set<SimulatedSocket>;
  isBlocked(from: string, to: string): boolean;
}

/** A machine that loses power says no goodbye: its peers find out this much later. */
const SILENT_DEATH_MS: Range = [100, 5000];

/** Bytes, or without them the end of the stream. Bytes are copied only on arrival, which exposes a reused buffer. */
interface Packet {
  dueMs: number;
  bytes?: Buffer;
  sent?: () => void;
}

/** One end of a connection. It holds what is on its way to it. */
export class SimulatedSocket implements Socket {
  peer!: SimulatedSocket;
  private inbox: Packet[] = [];
  private inboxBytes = 0;
  private events: SocketEvents | undefined;
  private state: 'open' | 'ending' | 'closed' = 'open';
  private closeError: Error | undefined;
  private paused = false;
  private waking = false;
  private owesDrain = false;
  private readonly forgetCleanup: () => void;

  constructor(
    private readonly wire: Wire,
    readonly life: Life,
    readonly remote: Address,
  ) {
    wire.sockets.add(this);
    this.forgetCleanup = life.atEnd((ending) => this.abandon(ending === 'crash' ? wire.latencyMs : SILENT_DEATH_MS));
  }

  start(events: SocketEvents): void {
    this.events = events;
    if (this.state === 'closed') this.life.defer(() => events.close(this.closeError));
    else this.wake();
  }

  write(parts: readonly Buffer[], sent?: () => void): boolean {
    if (this.state !== 'open') return true;
    const { peer, wire } = this;
    const delayMs = wire.random.latency(wire.latencyMs);
    for (const bytes of parts) if (bytes.length > 0) peer.enqueue(delayMs, bytes);
    const last = peer.inbox.at(-1);
    if (last?.bytes && !last.sent) last.sent = sent;
    if (peer.inboxBytes >= wire.highWaterBytes) this.owesDrain = true;
    return !this.owesDrain;
  }

  pause(): void {
    this.paused = true;
  }

  resume(): void {
    this.paused = false;
    this.wake();
  }

  end(): void {
    if (this.state !== 'open') return;
    this.state = 'ending';
    if (this.peer.state === 'closed') this.close();
    else this.peer.enqueue(this.wire.random.latency(this.wire.latencyMs));
  }

  destroy(): void {
    this.abandon(this.wire.latencyMs);
  }

  /** Breaks the connection at both ends. */
  reset(): void {
    for (const end of [this, this.peer]) end.close(retriable('NETWORK_EXCEPTION', 'the connection was reset'));
  }

  /** Looks again at what can be delivered. */
  wake(): void {
    if (this.waking || this.inbox.length === 0) return;
    this.waking = true;
    this.life.after(this.inbox[0].dueMs - this.life.monotonicMs(), () => {
      this.waking = false;
      this.receive();
    });
  }

  private enqueue(delayMs: number, bytes?: Buffer): void {
    if (this.state === 'closed') return;
    this.inbox.push({ dueMs: this.life.monotonicMs() + delayMs, bytes });
    this.inboxBytes += bytes?.length ?? 0;
    this.wake();
  }

  private receive(): void {
    const { inbox, wire, events, peer } = this;
    if (!events || this.paused || inbox.length === 0 || wire.isBlocked(peer.life.host, this.life.host)) return;
    const nowMs = this.life.monotonicMs();
    if (inbox[0].dueMs > nowMs) return this.wake();
    if (!inbox[0].bytes) {
      if (peer.state === 'ending') peer.close();
      return this.close();
    }
    let count = 1;
    while (inbox[count]?.bytes && inbox[count].dueMs <= nowMs) count++;
    const packets = inbox.splice(0, count);
    let chunk = Buffer.concat(packets.map(({ bytes }) => bytes!));
    for (const { sent } of packets) sent?.();
    if (chunk.length > 1 && wire.random.chance(wire.splitChance)) {
      const cut = wire.random.integer(1, chunk.length - 1);
      inbox.unshift({ dueMs: nowMs + wire.random.latency(wire.latencyMs), bytes: chunk.subarray(cut) });
      chunk = chunk.subarray(0, cut);
    }
    this.inboxBytes -= chunk.length;
    if (this.inboxBytes === 0 && peer.owesDrain) peer.life.defer(() => peer.drain());
    this.wake();
    events.data(chunk);
    spoil(chunk);
  }

  private drain(): void {
    if (!this.owesDrain || this.state !== 'open') return;
    this.owesDrain = false;
    this.events?.drain();
  }

  /** Closes this end now. Of what it had sent, a random first part still arrives. */
  private abandon(noticedAfterMs: Range): void {
    if (this.state === 'closed') return;
    const { peer, wire } = this;
    this.close();
    for (const lost of peer.inbox.splice(wire.random.integer(0, peer.inbox.length))) {
      peer.inboxBytes -= lost.bytes?.length ?? 0;
    }
    peer.enqueue(wire.random.latency(noticedAfterMs));
  }

  private close(error?: Error): void {
    if (this.state === 'closed') return;
    this.state = 'closed';
    this.closeError = error;
    this.inbox = [];
    this.inboxBytes = 0;
    this.wire.sockets.delete(this);
    this.forgetCleanup();
    const { events } = this;
    if (events) this.life.defer(() => events.close(error));
  }
}
