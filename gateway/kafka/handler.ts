import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import type { Api, Outgoing } from '#protocol/api';
import { assert } from '#runtime/assert';
import type { Runtime } from '#runtime/runtime';
import type { KafkaError } from './errors.ts';
import type { Login } from './login.ts';

/** Send nothing, as for Produce with acks=0. */
export const NO_ANSWER = Symbol('no answer');
/** Close the connection, once the answers before this one have gone out. */
export const CLOSE_CONNECTION = Symbol('close the connection');

export type Answer<Response> = Outgoing<Response> | typeof NO_ANSWER | typeof CLOSE_CONNECTION;

export interface RequestContext {
  readonly broker: Broker;
  readonly runtime: Runtime;
  readonly principal: Principal;
  readonly login: Login;
  /** The name of the listener that the client came by. Undefined for the main one. */
  readonly listener: string | undefined;
  readonly version: number;
  readonly requestBytes: number;
  /** Empty if the client sent none. */
  readonly clientId: string;
  /**
   * Aborts, with a `retriable` error, when the connection closes or the gateway stops. Pipelined requests are left to
   * finish first, because a producer with acks=0 may close right after its last write. One signal serves all the
   * requests of a connection, so remove any listener that you add.
   */
  readonly signal: AbortSignal;
  /** For a pipelined handler: this request has taken its place in the order of writes, so the next may start. */
  readonly admit: () => void;
  /** Says that nothing refers to the request's bytes any more, so that its frame can take another. */
  readonly releaseRequest: () => void;
  /** Memory for a part of the answer, which is used again once the answer has been sent. */
  readonly allocate: (sizeBytes: number) => Buffer;
  /** Kafka's code and message for a failure. Reports a bug as fatal, and logs damage. */
  readonly errorOf: (error: unknown) => KafkaError;
}

export interface Handler<Request = unknown, Response = unknown> {
  readonly api: Api<Request, Response>;
  /** The lowest and highest versions that are advertised and passed to `handle`. */
  readonly versions: readonly [min: number, max: number];
  /**
   * A request normally starts once all earlier answers on its connection are ready. A pipelined one starts as soon as
   * the earlier ones are ready or have called `admit`.
   */
  readonly pipelined?: true;
  /** Served to a connection that has yet to log in. */
  readonly beforeLogin?: true;
  /** The request and the answer are their `authBytes` alone, with no header. */
  readonly bare?: true;
  /** The request's bytes and records are views of its frame: they may be changed, and are copied if kept for long. */
  handle(request: Request, context: RequestContext): Answer<Response> | Promise<Answer<Response>>;
  /** The answer when `handle` fails as a whole. Without this, a failure closes the connection. */
  refuse?(request: Request, error: KafkaError, context: RequestContext): Answer<Response>;
}

/** Checks a handler against its API's types and versions, and makes it fit for a table. */
export function defineHandler<Request, Response>(handler: Handler<Request, Response>): Handler {
  const { api, versions } = handler;
  assert(api.minVersion <= versions[0] && versions[1] <= api.maxVersion, `${api.name} has a codec for each version`);
  return handler;
}
