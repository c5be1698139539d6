/** The way to the brokers. All calls use one address, and move on to the next when it fails. */
import type { DescMessage, DescMethodUnary, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import { status } from '@grpc/grpc-js';
import { Connection, type ConnectionOptions, RpcError } from '#proto/connection';
import { faultOf } from '#proto/credentials';
import { sleep } from '#runtime/clock';
import { type ErrorKind, isTransient, kindOf, WeirError } from '#runtime/errors';
import { nodeClock } from '#runtime/node/clock';
import { badArgument, checkWhole } from './arguments.ts';

export interface LinkOptions extends ConnectionOptions {
  /** How long a call or a publish is tried for, through restarts and takeovers. 30 s by default. */
  timeoutMs?: number;
  /** Fails at once, instead of waiting for a broker, if none has answered yet and no address takes a connection. */
  failFast?: boolean;
}

const DEFAULT_TIMEOUT_MS = 30_000;
const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 1000;
/** Finds a broker that has vanished without closing its connections. */
const KEEPALIVE = { 'grpc.keepalive_time_ms': 10_000, 'grpc.keepalive_timeout_ms': 10_000 };
/** How grpc-js words the failure of a call that never left this process. */
const NEVER_SENT = /^(No connection established|Name resolution failed)/;
/** And that of a call whose token function failed. */
const NO_TOKEN = /^Getting metadata from plugin failed with error: /;
/** What grpc-js makes of a connection or a stream that breaks. */
const BROKEN = [status.UNAVAILABLE, status.CANCELLED, status.INTERNAL];

/** Growing, jittered pauses between tries. */
export class Backoff {
  private pauseMs = FIRST_PAUSE_MS;

  reset(): void {
    this.pauseMs = FIRST_PAUSE_MS;
  }

  /** Ends early, without an error, when `signal` aborts. */
  async pause(signal?: AbortSignal): Promise<void> {
    const pauseMs = this.pauseMs * (0.5 + Math.random() / 2);
    this.pauseMs = Math.min(2 * this.pauseMs, LONGEST_PAUSE_MS);
    await sleep(nodeClock, pauseMs, signal).catch(() => undefined);
  }
}

function addressesOf(servers: string | readonly string[]): string[] {
  const addresses = [servers].flat().flatMap((each) =>
    String(each)
      .split(/[\s,]+/)
      .filter(Boolean),
  );
  const bad = addresses.find((address) => !/^([\w.-]+|\[[\w:.%]+\]):\d{1,5}$/.test(address));
  if (addresses.length === 0 || bad !== undefined) {
    throw badArgument(`a server must be HOST:PORT, such as 127.0.0.1:9095, not ${JSON.stringify(bad ?? '')}`);
  }
  return addresses;
}

export class Link {
  readonly timeoutMs: number;
  private readonly addresses: Map<Connection, string>;
  private readonly failFast: boolean;
  private readonly refusing = new Set<Connection>();
  private current: Connection | undefined;
  private hasAnswered = false;

  constructor(servers: string | readonly string[], { timeoutMs, failFast = false, ...rest }: LinkOptions) {
    this.timeoutMs = checkWhole('timeoutMs', timeoutMs, 1, 2 ** 31 - 1) ?? DEFAULT_TIMEOUT_MS;
    this.failFast = failFast;
    const fault = faultOf(rest);
    if (fault) throw badArgument(fault);
    const options = { ...rest, channelOptions: { ...KEEPALIVE, ...rest.channelOptions } };
    this.addresses = new Map(addressesOf(servers).map((address) => [new Connection(address, options), address]));
    [this.current] = this.addresses.keys();
  }

  get connection(): Connection {
    if (!this.current) throw closedError('client');
    return this.current;
  }

  /** Notes that a stream has had a response. */
  answered(): void {
    this.hasAnswered = true;
  }

  /** Turns the failure of a call on `connection` into a WeirError. If it may pass, later calls use the next address. */
  failed(connection: Connection, cause: unknown): WeirError {
    if (cause instanceof WeirError) return cause;
    if (!(cause instanceof RpcError)) return new WeirError('bug', String(cause), { cause });
    const error = this.explain(connection, cause);
    Error.captureStackTrace(error);
    if (isTransient(error) && connection === this.current) {
      const all = [...this.addresses.keys()];
      this.current = all[(all.indexOf(connection) + 1) % all.length];
    }
    return error;
  }

  /** Whether to try again after `error`, for a call that may safely be repeated. */
  mayPass(error: unknown): boolean {
    return isTransient(error) && !(this.failFast && !this.hasAnswered && this.refusing.size === this.addresses.size);
  }

  /** Makes a call that does no harm if it arrives twice. */
  call<Input extends DescMessage, Output extends DescMessage>(
    method: DescMethodUnary<Input, Output>,
    request: MessageInitShape<Input>,
    signal?: AbortSignal,
  ): Promise<MessageShape<Output>> {
    return this.persist((connection, timeoutMs) => connection.unary(method, request, { timeoutMs, signal }), {
      repeats: isTransient,
      signal,
    });
  }

  /** Makes a call that is repeated only when it is known to have changed nothing. */
  callOnce<Input extends DescMessage, Output extends DescMessage>(
    method: DescMethodUnary<Input, Output>,
    request: MessageInitShape<Input>,
  ): Promise<MessageShape<Output>> {
    return this.persist((connection, timeoutMs) => connection.unary(method, request, { timeoutMs }), {
      repeats: (error) => kindOf(error) === 'retriable',
    });
  }

  /** Runs `attempt`, with the time that is left, until it succeeds or `timeoutMs` has passed. */
  async persist<T>(
    attempt: (connection: Connection, timeoutMs: number) => Promise<T>,
    { repeats, signal }: { repeats: (error: WeirError) => boolean; signal?: AbortSignal },
  ): Promise<T> {
    const deadlineMs = performance.now() + this.timeoutMs;
    const backoff = new Backoff();
    for (let leftMs = this.timeoutMs; ;) {
      const { connection } = this;
      try {
        const result = await attempt(connection, leftMs);
        this.hasAnswered = true;
        return result;
      } catch (cause) {
        signal?.throwIfAborted();
        const error = this.failed(connection, cause);
        if (!repeats(error) || !this.mayPass(error)) throw error;
        await backoff.pause(signal);
        leftMs = Math.ceil(deadlineMs - performance.now());
        if (leftMs <= 0) throw error;
      }
    }
  }

  close(): void {
    this.current = undefined;
    for (const connection of this.addresses.keys()) connection.close();
  }

  private explain(connection: Connection, cause: RpcError): WeirError {
    const address = this.addresses.get(connection)!;
    const error = (kind: ErrorKind, code: string, message: string): WeirError =>
      new WeirError(kind, message, { code, cause });
    if (cause.kind !== undefined) {
      this.hasAnswered = true;
      return error(cause.kind as ErrorKind, cause.code ?? status[cause.status], cause.message);
    }
    if (cause.status === status.UNAVAILABLE && NEVER_SENT.test(cause.message)) {
      this.refusing.add(connection);
      const detail = /Last error: (?:Error: )?(.*?)\.?(?: Resolution note.*)?$/s.exec(cause.message)?.[1];
      const message = `cannot reach a broker's gRPC listener at ${address} (${detail ?? cause.message})`;
      return error('retriable', 'BROKER_NOT_AVAILABLE', message);
    }
    if (NO_TOKEN.test(cause.message)) {
      return error('retriable', 'NO_TOKEN', cause.message.replace(NO_TOKEN, 'cannot get a token: '));
    }
    if (cause.status === status.DEADLINE_EXCEEDED) {
      return error('unknown-outcome', 'REQUEST_TIMED_OUT', `${address} did not answer in time`);
    }
    if (BROKEN.includes(cause.status)) {
      return error('unknown-outcome', 'NETWORK_EXCEPTION', `the connection to ${address} broke (${cause.message})`);
    }
    return error('invalid', status[cause.status], `${address} refused the call: ${cause.message}`);
  }
}

export function closedError(what: string): WeirError {
  return new WeirError('invalid', `the ${what} is closed`, { code: 'CLOSED' });
}

/** For a stream that the broker ended without an error and without having been asked to. */
export function endedError(): WeirError {
  return new WeirError('unknown-outcome', 'the broker ended the stream', { code: 'NETWORK_EXCEPTION' });
}
