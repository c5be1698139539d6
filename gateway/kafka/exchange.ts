import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import { decodeRequest, encodeResponse } from '#protocol/messages';
import { totalBytes, Writer } from '#protocol/writer';
import type { Runtime } from '#runtime/runtime';
import type { KafkaError } from './errors.ts';
import { type Answer, CLOSE_CONNECTION, type Handler, NO_ANSWER, type RequestContext } from './handler.ts';
import type { Login } from './login.ts';

/** What an exchange needs of its connection. */
export interface ExchangeOwner {
  readonly broker: Broker;
  readonly runtime: Runtime;
  readonly login: Login;
  readonly listener: string | undefined;
  readonly signal: AbortSignal;
  readonly errorOf: (error: unknown) => KafkaError;
  onAdmitted(exchange: Exchange): void;
  /** Called once. */
  onReady(exchange: Exchange): void;
}

const NOTHING: readonly Buffer[] = [];

function sized({ authBytes }: { authBytes: Buffer }): Buffer[] {
  return [...new Writer().int32(authBytes.length).toParts(), authBytes];
}

/** One request, from its decoding until its answer is encoded. It is the context that its handler gets. */
export class Exchange implements RequestContext {
  readonly broker: Broker;
  readonly runtime: Runtime;
  readonly principal: Principal;
  readonly signal: AbortSignal;
  readonly errorOf: (error: unknown) => KafkaError;
  readonly version: number;
  readonly correlationId: number;
  readonly clientId: string;
  readonly requestBytes: number;
  /** Set once the exchange is ready. Empty when nothing is to be sent. */
  answer: readonly Buffer[] | undefined;
  answerBytes = 0;
  /** Set if the connection is to be closed in place of an answer. */
  closeReason: string | undefined;
  /** What `allocate` has given out. */
  loans: Buffer[] | undefined;
  private request: unknown;

  /** Throws an `invalid` error if the frame is malformed. */
  constructor(
    private readonly owner: ExchangeOwner,
    readonly handler: Handler,
    private readonly frame: Buffer,
  ) {
    const { version, correlationId, clientId, request } = handler.bare
      ? { version: 0, correlationId: 0, clientId: null, request: { authBytes: frame } }
      : decodeRequest(handler.api, frame);
    this.broker = owner.broker;
    this.runtime = owner.runtime;
    this.principal = owner.login.principal;
    this.signal = owner.signal;
    this.errorOf = owner.errorOf;
    this.version = version;
    this.correlationId = correlationId;
    this.clientId = clientId ?? '';
    this.requestBytes = frame.length;
    this.request = request;
  }

  get login(): Login {
    return this.owner.login;
  }

  get listener(): string | undefined {
    return this.owner.listener;
  }

  readonly admit = (): void => this.owner.onAdmitted(this);

  readonly releaseRequest = (): void => void this.runtime.buffers.giveBack(this.frame);

  readonly allocate = (sizeBytes: number): Buffer => {
    // A read from the bucket may end after its fetch has been answered without it.
    if (this.answer) return Buffer.allocUnsafe(sizeBytes);
    const loan = this.runtime.buffers.take(sizeBytes);
    (this.loans ??= []).push(loan);
    return loan;
  };

  run(): void {
    let answer;
    try {
      answer = this.handler.handle(this.request, this);
    } catch (error) {
      return this.fail(error);
    }
    if (!(answer instanceof Promise)) return this.settle(answer);
    answer.then(
      (value) => this.settle(value),
      (error) => this.fail(error),
    );
  }

  private fail(error: unknown): void {
    const kafkaError = this.errorOf(error);
    let refusal;
    try {
      if (!this.handler.refuse) return this.closeFor(kafkaError.errorMessage);
      refusal = this.handler.refuse(this.request, kafkaError, this);
    } catch (refusalError) {
      return this.closeFor(this.errorOf(refusalError).errorMessage);
    }
    this.settle(refusal);
  }

  private settle(answer: Answer<unknown>): void {
    if (answer === NO_ANSWER) return this.finish(NOTHING);
    if (answer === CLOSE_CONNECTION) return this.closeFor('there is no answer that could tell the client');
    let parts;
    try {
      parts = this.handler.bare
        ? sized(answer as { authBytes: Buffer })
        : encodeResponse(this.handler.api, this, answer);
    } catch (error) {
      return this.closeFor(this.errorOf(error).errorMessage);
    }
    this.finish(parts);
  }

  private closeFor(cause: string): void {
    this.closeReason = `${this.handler.api.name} failed: ${cause}`;
    this.finish(NOTHING);
  }

  private finish(answer: readonly Buffer[]): void {
    this.request = undefined;
    this.answer = answer;
    this.answerBytes = totalBytes(answer);
    this.owner.onReady(this);
  }
}
