/**
 * One call, driven through grpc-js's call interface. Its Node streams would buffer sixteen messages each way, whatever
 * their size; here a message is read only when it is asked for.
 */
import { setMaxListeners } from 'node:events';
import { type Metadata, type ServerInterceptingCallInterface, status } from '@grpc/grpc-js';
import type { Identity } from '#broker/auth/identity';
import { READING, type Traffic, WRITING } from '#broker/auth/meters';
import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import type { Encoder } from '#proto/codec/encoder';
import { retriable, type WeirError } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { type Deferred, deferred } from '#runtime/waiting';
import type { Caller } from './caller.ts';
import { report, statusOf } from './errors.ts';
import { clientIdOf, READERS, WRITERS } from './metering.ts';
import type { CallContext, Method, Transport } from './method.ts';

const ENDED = retriable('REQUEST_TIMED_OUT', 'the call has ended');

/** Made at first use: most calls are short, and look at neither of their signals. */
class LazySignal {
  reason: WeirError | undefined;
  private controller: AbortController | undefined;

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      setMaxListeners(0, this.controller.signal);
      if (this.reason) this.controller.abort(this.reason);
    }
    return this.controller.signal;
  }

  abort(reason: WeirError): void {
    this.reason ??= reason;
    this.controller?.abort(reason);
  }
}

export class Call implements CallContext, Transport {
  principal!: Principal;
  private identity: Identity | undefined;
  private readonly ending = new LazySignal();
  private readonly windingUp = new LazySignal();
  private reading: Deferred<Buffer | undefined> | undefined;
  private metered: 'requests' | 'responses' | undefined;
  private hasReadAll = false;
  private readRefusal: WeirError | undefined;
  private readonly writes = new Set<() => void>();

  constructor(
    private readonly runtime: Runtime,
    readonly broker: Broker,
    private readonly raw: ServerInterceptingCallInterface,
  ) {}

  get signal(): AbortSignal {
    return this.ending.signal;
  }

  get closing(): AbortSignal {
    return this.windingUp.signal;
  }

  timeLeftMs(): number {
    return Number(this.raw.getDeadline()) - this.runtime.clock.nowMs();
  }

  /** Resolves when the handler has ended. It never rejects. */
  async run(method: Method, caller: Caller): Promise<void> {
    let headers = undefined as Metadata | undefined;
    this.raw.start({
      onReceiveMetadata: (received) => (headers = received),
      onReceiveMessage: (message: Buffer) => this.reading?.resolve(message),
      onReceiveHalfClose: () => {
        this.hasReadAll = true;
        this.reading?.resolve(undefined);
      },
      onCancel: () => this.abort(ENDED),
    });
    // A call that was cancelled before it started is told nothing.
    if (!headers) return;
    try {
      const identity = caller.identify(this.broker.authentication, headers.get('authorization')[0]?.toString());
      this.identity = identity instanceof Promise ? await identity : identity;
      const clientId = clientIdOf(headers);
      this.principal = clientId ? { ...this.identity.principal, clientId } : this.identity.principal;
      if (WRITERS.has(method.descriptor)) this.metered = 'requests';
      if (READERS.has(method.descriptor)) this.metered = 'responses';
      if (this.isMetered('responses')) await this.heldBack(READING);
      await method.run(this, this);
      this.raw.sendStatus({ code: status.OK, details: 'OK' });
    } catch (error) {
      report(this.runtime, error);
      this.raw.sendStatus(statusOf(error));
    }
    this.abort(ENDED);
  }

  /** Ends the call if its user has been deleted or its token has expired. */
  checkIdentity(): void {
    const lapse = this.identity?.lapse();
    if (!lapse || this.ending.reason) return;
    this.raw.sendStatus(statusOf(lapse));
    this.abort(ENDED);
  }

  /** Fails this read and later ones. The requests that were read before are still answered. */
  refuseRequests(reason: WeirError): void {
    this.readRefusal = reason;
    this.reading?.reject(reason);
  }

  windUp(reason: WeirError): void {
    this.windingUp.abort(reason);
  }

  abort(reason: WeirError): void {
    this.windingUp.abort(reason);
    this.ending.abort(reason);
    this.reading?.reject(reason);
    for (const done of this.writes) done();
  }

  read(): Promise<Buffer | undefined> {
    return this.isMetered('requests') ? this.readMetered() : this.receive();
  }

  write<Message>(encode: Encoder<Message>, message: Message): Promise<void> {
    const bytes = encode(message, (sizeBytes) => this.runtime.buffers.take(sizeBytes));
    if (!this.isMetered('responses')) return this.send(bytes);
    this.broker.meters.charge(this.principal, 'fetch', bytes.length);
    return this.send(bytes).then(() => this.heldBack(READING));
  }

  private isMetered(side: Call['metered']): boolean {
    return this.metered === side && this.broker.meters.isOn;
  }

  private heldBack(traffics: readonly Traffic[]): Promise<void> | undefined {
    return this.broker.meters.wait(this.principal, traffics, () => this.closing);
  }

  private async readMetered(): Promise<Buffer | undefined> {
    await this.heldBack(WRITING);
    const bytes = await this.receive();
    if (bytes) this.broker.meters.charge(this.principal, 'produce', bytes.length);
    return bytes;
  }

  private async receive(): Promise<Buffer | undefined> {
    if (this.ending.reason) throw this.ending.reason;
    if (this.readRefusal) throw this.readRefusal;
    if (this.hasReadAll) return undefined;
    this.reading = deferred();
    this.raw.startRead();
    return this.reading.promise;
  }

  private send(bytes: Buffer): Promise<void> {
    const { buffers } = this.runtime;
    return new Promise((resolve) => {
      if (this.ending.reason) return resolve();
      const done = (): void => {
        this.writes.delete(done);
        resolve();
      };
      this.writes.add(done);
      // grpc-js copies the bytes into a frame before this returns.
      this.raw.sendMessage(bytes, done);
      buffers.giveBack(bytes);
    });
  }
}
