/**
 * One client's connection.
 *
 * - Requests start in the order in which they came, and answers leave in that order.
 * - A request starts once every earlier one is ready; a pipelined one, once every earlier one is ready or admitted.
 * - Every byte read is counted in the gateway's request budget until its answer is ready or it is dropped, and every
 *   answer in the answer budget until the socket has taken it. At a limit, reading pauses.
 * - Pipelined requests that arrived whole are run even if the client has closed since.
 */
import { setMaxListeners } from 'node:events';
import type { Broker } from '#broker/create-broker';
import { invalid, WeirError } from '#runtime/errors';
import type { Socket, SocketEvents } from '#runtime/network';
import { Queue } from '#runtime/queue';
import type { Runtime } from '#runtime/runtime';
import type { Budget, BudgetUser } from './budget.ts';
import type { KafkaError } from './errors.ts';
import { Exchange, type ExchangeOwner } from './exchange.ts';
import { Framer, MIN_FRAME_BYTES } from './framer.ts';
import type { Handler } from './handler.ts';
import type { KafkaLimits } from './limits.ts';
import { Login, type LoginPolicy } from './login.ts';
import { bareSaslMessage } from './requests/sasl-authenticate.ts';
import type { Router } from './router.ts';

/** What all the connections of a gateway share. */
export interface ConnectionHost {
  readonly runtime: Runtime;
  readonly limits: KafkaLimits;
  readonly router: Router;
  readonly requestBudget: Budget;
  readonly answerBudget: Budget;
  readonly traffic: { receivedBytes: number; sentBytes: number };
  readonly errorOf: (error: unknown) => KafkaError;
  /** Calls the connection's `flush` at the end of this turn of the event loop. */
  flushSoon(connection: Connection): void;
  logClose(socket: Socket, reason: string): void;
  /** The socket is closed and no request is running. */
  forget(connection: Connection): void;
}

/** The listener that a client came by. The main one has no name. */
export interface Entrance extends LoginPolicy {
  name?: string;
}

/** Fetch and ShareFetch, whose answers can be far larger than any other's. */
const FETCH_KEYS: ReadonlySet<number> = new Set([1, 78]);

export class Connection implements SocketEvents, ExchangeOwner, BudgetUser {
  private readonly controller = new AbortController();
  readonly signal: AbortSignal = this.controller.signal;
  readonly runtime: Runtime;
  readonly login: Login;
  readonly listener: string | undefined;
  readonly errorOf: (error: unknown) => KafkaError;

  private readonly framer: Framer;
  /** A whole frame that may not start yet. */
  private heldFrame: Buffer | undefined;
  private heldHandler: Handler | undefined;
  /** Started, and not yet written. */
  private readonly exchanges = new Queue<Exchange>();
  /** The newest exchange, until it is ready or admitted. */
  private barrier: Exchange | undefined;
  private running = 0;
  private runningBytes = 0;
  /** What the request budget has been told that this connection holds. */
  private chargedBytes = 0;
  /** Answers that are ready, or are queued in a congested socket. */
  private unsentBytes = 0;
  private congestedBytes = 0;

  /** `finishing`: starts no request, and ends when the answers under way are out. `closed`: the socket is gone. */
  private state: 'open' | 'finishing' | 'closed' = 'open';
  private reading: 'yes' | 'paused' | 'awaiting-budget' = 'yes';
  private isPumping = false;
  private isFlushDue = false;
  private hasLogged = false;
  /** An answer was replaced by a close, so the client would mismatch any that followed. */
  private isMuted = false;

  /** Since the last `check`. */
  private recentBytes = 0;
  private recentAnswers = 0;
  private idleMs = 0;
  private stalledMs = 0;
  private congestedMs = 0;
  private finishingMs = 0;
  /** Spent before the login. */
  private strangerMs = 0;
  private strangerBytes = 0;

  constructor(
    private readonly host: ConnectionHost,
    readonly broker: Broker,
    readonly socket: Socket,
    entrance: Entrance,
  ) {
    setMaxListeners(0, this.signal);
    this.runtime = host.runtime;
    this.errorOf = host.errorOf;
    this.listener = entrance.name;
    this.login = new Login(broker.authentication, socket, entrance);
    this.framer = new Framer(host.runtime.buffers, host.limits.frameBytes);
    this.followLogin();
  }

  get missingBytes(): number {
    return this.framer.missingBytes;
  }

  data(chunk: Buffer): void {
    this.host.traffic.receivedBytes += chunk.length;
    if (this.state !== 'open') return;
    this.recentBytes += chunk.length;
    if (!this.login.isDone && (this.strangerBytes += chunk.length) > this.host.limits.loginBytes) {
      return this.destroy(`it sent more than ${this.host.limits.loginBytes} bytes without logging in`);
    }
    this.framer.push(chunk);
    this.pump();
  }

  drain(): void {
    this.releaseUnsent(this.congestedBytes);
    this.congestedBytes = this.congestedMs = this.idleMs = 0;
    this.pump();
  }

  /** The socket has closed. */
  close(): void {
    if (this.state === 'closed') return;
    this.state = 'closed';
    this.drain();
    this.wake();
  }

  /** Takes no more requests, and closes once the answers under way have gone out. */
  finish(): void {
    if (this.state === 'open') this.state = 'finishing';
    this.dropInput();
    this.pump();
    this.wake();
  }

  /** Closes the connection if its user has been deleted. */
  checkIdentity(): void {
    const lapse = this.state === 'open' ? this.login.lapse() : undefined;
    if (lapse) this.refuse(lapse.message);
  }

  /** Closes now, and tells the running requests to give up. */
  destroy(reason: string): void {
    this.logOnce(reason);
    this.dropInput();
    this.socket.destroy();
    this.close();
    this.abort();
  }

  onAdmitted(exchange: Exchange): void {
    if (this.barrier !== exchange || !exchange.handler.pipelined) return;
    this.barrier = undefined;
    // The handler is in mid-step, and must not be entered again from within it.
    if (!this.isPumping) queueMicrotask(() => this.pump());
  }

  onReady(exchange: Exchange): void {
    const { requestBudget, answerBudget, limits } = this.host;
    if (this.barrier === exchange) this.barrier = undefined;
    this.running--;
    this.runningBytes -= exchange.requestBytes;
    this.recentAnswers++;
    this.unsentBytes += exchange.answerBytes;
    answerBudget.add(exchange.answerBytes);
    requestBudget.leave(this);
    if (exchange.handler.beforeLogin) this.followLogin();
    if (exchange.closeReason !== undefined && this.state === 'open') this.refuse(exchange.closeReason);
    if (answerBudget.usedBytes > limits.answerBytesCeiling && this.unsentBytes > limits.answerBytesPerConnection) {
      this.destroy(`unsent answers to all clients passed ${limits.answerBytesCeiling} bytes`);
    }
    this.wake();
    this.pump();
  }

  wake(): void {
    if (this.isFlushDue) return;
    this.isFlushDue = true;
    this.host.flushSoon(this);
  }

  /** Writes the answers that are next in order, all in one call. */
  flush(): void {
    this.isFlushDue = false;
    const parts: Buffer[] = [];
    const lent: Buffer[] = [];
    let sizeBytes = 0;
    while (this.exchanges.peek()?.answer) {
      const { answer, answerBytes, closeReason, loans } = this.exchanges.shift()!;
      if (closeReason !== undefined) this.isMuted = true;
      if (this.isMuted || this.state === 'closed') {
        this.releaseUnsent(answerBytes);
        continue;
      }
      for (const part of answer!) parts.push(part);
      if (loans) for (const loan of loans) lent.push(loan);
      sizeBytes += answerBytes;
    }
    if (sizeBytes > 0) this.write(parts, sizeBytes, lent);
    this.pump();
    if (this.exchanges.length > 0) return;
    if (this.state === 'finishing') this.socket.end();
    else if (this.state === 'closed') this.retire();
  }

  /** Closes a connection that is idle, or that holds memory which others wait for. Called every `elapsedMs`. */
  check(elapsedMs: number): void {
    const { limits, requestBudget, answerBudget } = this.host;
    const isSlow = this.recentAnswers === 0 && this.recentBytes * 1000 < limits.minBytesPerSecond * elapsedMs;
    const waitsForBroker = this.reading === 'awaiting-budget' || (this.running > 0 && !this.isRunningAlone());
    const isHoarding = requestBudget.isContended && this.chargedBytes >= limits.reservedBytesPerConnection;
    const isActive = this.recentBytes > 0 || this.recentAnswers > 0 || this.running > 0 || waitsForBroker;
    this.stalledMs = isHoarding && isSlow && !waitsForBroker ? this.stalledMs + elapsedMs : 0;
    this.idleMs = isActive ? 0 : this.idleMs + elapsedMs;
    if (this.congestedBytes > 0) this.congestedMs += elapsedMs;
    if (this.state === 'finishing') this.finishingMs += elapsedMs;
    if (!this.login.isDone) this.strangerMs += elapsedMs;
    this.recentBytes = this.recentAnswers = 0;
    const lapse = this.state === 'open' ? this.login.lapse() : undefined;

    if (lapse) {
      this.refuse(lapse.message);
    } else if (!this.login.isDone && this.strangerMs > limits.loginMs) {
      this.destroy(`it did not log in within ${limits.loginMs} ms`);
    } else if (this.stalledMs >= limits.stalledSendMs) {
      this.destroy(`it stalled with ${this.chargedBytes} bytes of requests while other clients waited for memory`);
    } else if (this.congestedMs >= limits.stalledReadMs && answerBudget.isContended) {
      this.destroy(`it left ${this.unsentBytes} bytes of answers unread while other clients waited for memory`);
    } else if (this.finishingMs > limits.closeMs) {
      this.destroy('its last answers did not go out in time');
    } else if (this.idleMs >= limits.idleMs && this.state === 'open') {
      if (!this.framer.isEmpty) this.logOnce('it fell silent in the middle of a request');
      this.finish();
    }
  }

  /** Starts the requests that may start, then decides whether to read on. */
  private pump(): void {
    if (this.isPumping) return;
    this.isPumping = true;
    try {
      while (this.holdNextFrame() && this.mayStart(this.heldHandler!)) this.start(this.heldHandler!, this.heldFrame!);
    } catch (error) {
      this.refuse(this.errorOf(error).errorMessage);
    }
    this.isPumping = false;

    if (this.state !== 'open') this.windDown();
    const heldBytes = this.framer.bufferedBytes + (this.heldFrame?.length ?? 0) + this.runningBytes;
    this.host.requestBudget.add(heldBytes - this.chargedBytes);
    this.chargedBytes = heldBytes;
    if (this.state !== 'closed') this.setReading(this.decideReading());
  }

  private holdNextFrame(): boolean {
    if (this.heldFrame !== undefined) return true;
    // What the next frame is, and whether it is allowed, depends on how this step of the login ends.
    if (this.barrier?.handler.beforeLogin) return false;
    const frame = this.framer.next();
    if (frame === undefined) return false;
    const handler = this.login.expectsBareMessage ? bareSaslMessage : this.host.router.route(frame);
    if (!this.login.isDone && !handler.beforeLogin) {
      throw invalid(
        'ILLEGAL_SASL_STATE',
        `it sent ${handler.api.name} without logging in, and this listener needs SASL`,
      );
    }
    this.heldHandler = handler;
    this.heldFrame = frame;
    return true;
  }

  private followLogin(): void {
    const { login, framer, host } = this;
    framer.minFrameBytes = login.expectsBareMessage ? 1 : MIN_FRAME_BYTES;
    framer.maxFrameBytes = login.isDone ? host.limits.frameBytes : host.limits.loginBytes;
    if (login.failure !== undefined) this.refuse(login.failure);
  }

  private mayStart({ api, pipelined }: Handler): boolean {
    const { limits, answerBudget } = this.host;
    if (this.barrier !== undefined || this.unsentBytes >= limits.answerBytesPerConnection) return false;
    if (this.exchanges.length >= limits.requestsPerConnection) return false;
    if (pipelined) return true;
    if (this.running > 0 || this.state === 'closed') return false;
    return !FETCH_KEYS.has(api.key) || answerBudget.hasRoom(this);
  }

  private start(handler: Handler, frame: Buffer): void {
    this.heldFrame = undefined;
    const exchange = new Exchange(this, handler, frame);
    this.exchanges.push(exchange);
    this.barrier = exchange;
    this.running++;
    this.runningBytes += frame.length;
    exchange.run();
  }

  /** Whether a request that is not pipelined is running. It may wait for as long as its client likes. */
  private isRunningAlone(): boolean {
    return this.barrier !== undefined && !this.barrier.handler.pipelined;
  }

  private decideReading(): Connection['reading'] {
    const { limits, requestBudget } = this.host;
    // Unread bytes would turn a close into a reset, which can cost the client its last answers.
    if (this.state === 'finishing' || this.chargedBytes < limits.reservedBytesPerConnection) return 'yes';
    const isBlocked = this.heldFrame !== undefined || this.isRunningAlone();
    if (isBlocked || this.runningBytes >= limits.requestBytesPerConnection) return 'paused';
    const hasRoom = this.running > 0 ? requestBudget.hasRoom(this) : requestBudget.hasRoomOrOverdraws(this);
    return hasRoom ? 'yes' : 'awaiting-budget';
  }

  private setReading(reading: Connection['reading']): void {
    if (reading === 'yes' && this.reading !== 'yes') this.socket.resume();
    else if (reading !== 'yes' && this.reading === 'yes') this.socket.pause();
    this.reading = reading;
  }

  private write(parts: Buffer[], sizeBytes: number, lent: Buffer[]): void {
    this.host.traffic.sentBytes += sizeBytes;
    const sent = lent.length > 0 ? (): void => lent.forEach((loan) => this.runtime.buffers.giveBack(loan)) : undefined;
    if (this.socket.write(parts, sent)) this.releaseUnsent(sizeBytes);
    else this.congestedBytes += sizeBytes;
  }

  private releaseUnsent(sizeBytes: number): void {
    this.unsentBytes -= sizeBytes;
    this.host.answerBudget.add(-sizeBytes);
  }

  /** Once no more input will come: drops what can never start, and ends a wait that nobody needs any more. */
  private windDown(): void {
    if (this.heldFrame === undefined && !this.framer.isEmpty) this.logOnce('it ended in the middle of a request');
    if (this.heldFrame === undefined || !this.heldHandler?.pipelined) this.dropInput();
    if (this.isRunningAlone()) this.abort();
  }

  private retire(): void {
    this.abort();
    this.host.requestBudget.leave(this);
    this.host.answerBudget.leave(this);
    this.host.forget(this);
  }

  private refuse(reason: string): void {
    this.logOnce(reason);
    this.finish();
  }

  private dropInput(): void {
    this.framer.clear();
    this.heldFrame = undefined;
  }

  private abort(): void {
    if (!this.signal.aborted) this.controller.abort(new WeirError('retriable', 'the connection is closing'));
  }

  private logOnce(reason: string): void {
    if (!this.hasLogged) this.host.logClose(this.socket, reason);
    this.hasLogged = true;
  }
}
