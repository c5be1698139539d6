/**
 * Calls to one etcd member, on the etcd3 package's generated stubs. Its own pool is left out: it picks members at
 * random, cannot cancel a call, and repeats writes without telling that an earlier try may have landed.
 */
import {
  type ChannelCredentials,
  type ChannelOptions,
  type ClientDuplexStream,
  Metadata,
  type ServiceError,
  status,
} from '@grpc/grpc-js';
import type { IAuthenticateResponse } from 'etcd3';
import { Host } from 'etcd3/lib/connection-pool.js';

const CHANNEL_OPTIONS = {
  'grpc.initial_reconnect_backoff_ms': 100,
  'grpc.max_reconnect_backoff_ms': 500,
  'grpc.dns_min_time_between_resolutions_ms': 1000,
  // etcd closes a connection that pings more often than every 5 s.
  'grpc.keepalive_time_ms': 10_000,
  'grpc.keepalive_timeout_ms': 5000,
  'grpc.max_receive_message_length': -1,
  'grpc.use_local_subchannel_pool': 1,
  'grpc.enable_http_proxy': 0,
};

/** TLS failures that no retry mends, by the words of Node and OpenSSL, each with its remedy. */
const DISTRUST: [RegExp, string][] = [
  [
    /alert (bad certificate|certificate \w+|unknown ca|unsupported certificate)/,
    'it wants a client certificate that it trusts: check --etcd-cert and --etcd-key',
  ],
  [/self.signed certificate.*|unable to (verify|get).* certificate/, 'its certificate is not trusted: check --etcd-ca'],
  [/does not match certificate's altnames.*/, 'its certificate is for another name than the one in --etcd'],
  [/certificate (has expired|is not yet valid)/, "its certificate is out of date, or this machine's clock is wrong"],
];

/** Failures that a server which is starting or stopping can cause too. */
const HINTS: [RegExp, string][] = [
  [/disconnected before secure TLS|wrong version number/, 'it closed the connection; does it want http://?'],
  [/^Failed to connect/, 'no connection; does it want https://?'],
];

export type Method =
  | ['KV', 'range' | 'put' | 'txn' | 'deleteRange' | 'compact']
  | ['Lease', 'leaseGrant' | 'leaseRevoke' | 'leaseKeepAlive']
  | ['Watch', 'watch']
  | ['Auth', 'authenticate'];

export interface Bounds {
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

interface User {
  name: string;
  password: string;
}

type Stub = Record<string, (...parameters: unknown[]) => unknown>;
type Answer<Response> = (error: Error | null, response?: Response) => void;

export class MemberFailure extends Error {
  constructor(
    message: string,
    readonly code: status,
    /** Whether the member may have acted on the request. */
    readonly wasSent: boolean,
    /** Whether one side did not accept the other's certificate. */
    readonly isDistrust = false,
  ) {
    super(message);
  }

  /** Whether etcd turned this client away, as every member would. */
  get isRefusal(): boolean {
    return (
      [status.INVALID_ARGUMENT, status.PERMISSION_DENIED, status.UNAUTHENTICATED].includes(this.code) &&
      !this.isStaleToken
    );
  }

  get isStaleToken(): boolean {
    return /invalid auth token|revision of auth store is old/.test(this.message);
  }
}

export class Member {
  private readonly host: Host;
  /** Empty when etcd has no authentication. */
  private token: string | undefined;

  constructor(
    readonly address: string,
    credentials: ChannelCredentials,
    private readonly user: User | undefined,
    channelOptions: ChannelOptions = {},
  ) {
    this.host = new Host(address, credentials, { ...CHANNEL_OPTIONS, ...channelOptions });
  }

  /** One request and its answer. Rejects with a `MemberFailure`. */
  async call<Response>(method: Method, request: object, bounds: Bounds): Promise<Response> {
    try {
      return await this.send<Response>(method, request, await this.headers(bounds), bounds);
    } catch (error) {
      const needsLogin =
        error instanceof MemberFailure && (error.isStaleToken || /user name is empty/.test(error.message));
      if (!needsLogin || !this.user) throw error;
      this.token = undefined;
      return this.send<Response>(method, request, await this.headers(bounds), bounds);
    }
  }

  async openWatch<Request, Response>(bounds: Bounds): Promise<ClientDuplexStream<Request, Response>> {
    const headers = await this.headers(bounds);
    return this.stub('Watch').watch!(headers) as ClientDuplexStream<Request, Response>;
  }

  close(): void {
    this.host.close();
  }

  private async headers(bounds: Bounds): Promise<Metadata> {
    const headers = new Metadata();
    // A member that is cut off from the leader then fails at once, and ends its watches.
    headers.set('hasleader', 'true');
    if (this.user) this.token ??= await this.logIn(this.user, headers, bounds);
    if (this.token) headers.set('token', this.token);
    return headers;
  }

  private async logIn(user: User, headers: Metadata, bounds: Bounds): Promise<string> {
    try {
      return (await this.send<IAuthenticateResponse>(['Auth', 'authenticate'], user, headers.clone(), bounds)).token;
    } catch (error) {
      if (!(error instanceof MemberFailure)) throw error;
      if (/authentication is not enabled/.test(error.message)) return '';
      throw new MemberFailure(error.message, error.code, false, error.isDistrust);
    }
  }

  private send<Response>(
    [service, name]: Method,
    request: object,
    headers: Metadata,
    bounds: Bounds,
  ): Promise<Response> {
    const { signal, timeoutMs } = bounds;
    return new Promise((resolve, reject) => {
      if (signal?.aborted) throw new MemberFailure('the call was given up', status.CANCELLED, false);
      const stub = this.stub(service);
      // gRPC's deadlines are in real time, as the connection is.
      const options = { deadline: new Date().getTime() + timeoutMs };
      const cancel = (): void => call.cancel();
      const answer: Answer<Response> = (error, response) => {
        signal?.removeEventListener('abort', cancel);
        if (error) reject(failureOf(error as ServiceError, timeoutMs));
        else resolve(response!);
      };
      const call =
        name === 'leaseKeepAlive'
          ? askOnce(stub[name]!(headers, options) as ClientDuplexStream<object, Response>, request, answer)
          : (stub[name]!(request, headers, options, answer) as { cancel(): void });
      signal?.addEventListener('abort', cancel);
    });
  }

  private stub(service: Method[0]): Stub {
    try {
      return this.host.getServiceClient(service) as unknown as Stub;
    } catch {
      throw new MemberFailure('the client is closed', status.CANCELLED, false);
    }
  }
}

/** Uses a stream for a single exchange. */
function askOnce<Response>(
  stream: ClientDuplexStream<object, Response>,
  request: object,
  answer: Answer<Response>,
): { cancel(): void } {
  stream.on('data', (response: Response) => answer(null, response));
  stream.on('error', answer);
  stream.on('end', () => answer(new Error('the stream ended without an answer')));
  stream.end(request);
  return stream;
}

function failureOf({ code = status.UNKNOWN, details, message }: ServiceError, timeoutMs: number): MemberFailure {
  const text = code === status.DEADLINE_EXCEEDED ? `no answer within ${timeoutMs} ms` : details || message;
  const wasSent = !/^(No connection established|Name resolution failed)/.test(text);
  const cause = text.replace(/^No connection established\. Last error: (Error: )?|\.? Resolution note:.*$/gs, '');
  for (const [pattern, remedy] of DISTRUST) {
    const [found] = pattern.exec(cause) ?? [];
    if (found) return new MemberFailure(`${remedy} (${found})`, code, wasSent, true);
  }
  const hint = HINTS.find(([pattern]) => pattern.test(cause))?.[1];
  return new MemberFailure(hint ?? cause.replace(/\s+/g, ' ').trim(), code, wasSent);
}
