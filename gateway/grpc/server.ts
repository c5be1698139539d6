/** The grpc-js server and its calls. It is loaded when the first client connects. */
import type { Http2Server } from 'node:http2';
import type { Socket } from 'node:net';
import { Server, ServerCredentials, ServerInterceptingCall, type ServerInterceptingCallInterface } from '@grpc/grpc-js';
import { LOGIN_MS } from '#broker/auth/limits';
import type { Broker } from '#broker/create-broker';
import { pathOf } from '#proto/wire';
import { type Timer, withDeadline } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { certificateOf, remoteOf } from '#runtime/node/remote';
import type { Runtime } from '#runtime/runtime';
import { Call } from './call.ts';
import { Caller } from './caller.ts';
import { statusOf } from './errors.ts';
import * as limits from './limits.ts';
import type { Method } from './method.ts';
import { METHODS } from './methods.ts';
import { PartialRequests } from './partial-requests.ts';
import { addStandardServices } from './standard-services.ts';

const STOPPING = retriable('BROKER_NOT_AVAILABLE', 'the broker is stopping; call again, and another will answer');
const HANDLER_TYPES = {
  unary: 'unary',
  server_streaming: 'serverStream',
  client_streaming: 'clientStream',
  bidi_streaming: 'bidi',
} as const;

const CHECK_INTERVAL_MS = 1000;

/** A call names its connection by nothing but these. */
function keyOf(ends: { localAddress?: string; remoteAddress?: string; remotePort?: number }): string {
  return `${ends.localAddress} ${ends.remoteAddress} ${ends.remotePort}`;
}

const same = (bytes: Buffer): Buffer => bytes;

export class GrpcServer {
  /** By method. */
  readonly callCounts = new Map<string, number>();
  readonly partialRequests = new PartialRequests(limits.MAX_PARTIAL_REQUEST_BYTES);
  private readonly methods = new Map(METHODS.map((method) => [pathOf(method.descriptor), method]));
  private readonly calls = new Map<Call, Promise<void>>();
  private readonly standardCalls = new Set<ServerInterceptingCallInterface>();
  private readonly callers = new Map<string, Caller>();
  /** The connections that have yet to log in, and for how long. */
  private readonly strangers = new Map<Socket, { caller: Caller; waitedMs: number }>();
  private checkTimer: Timer | undefined;
  private readonly server: Server;
  private readonly injector: ReturnType<Server['createConnectionInjector']>;
  private isStopping = false;
  /** Makes health checks fail, so that load balancers send new clients elsewhere. */
  readonly announceStop: () => void;

  constructor(
    private readonly runtime: Runtime,
    private readonly broker: Broker,
  ) {
    broker.access.onChange(() => runtime.clock.defer(() => this.checkIdentities()));
    this.server = new Server({
      'grpc.enable_channelz': 0,
      'grpc.max_receive_message_length': limits.MAX_REQUEST_BYTES,
      'grpc.max_concurrent_streams': limits.MAX_CALLS_PER_CONNECTION,
      'grpc.keepalive_time_ms': limits.PING_INTERVAL_MS,
      'grpc.keepalive_timeout_ms': limits.PING_TIMEOUT_MS,
      interceptors: [({ path }, raw) => this.intercept(path, raw)],
    });
    for (const [path, { descriptor }] of this.methods) {
      // The handler is never reached: see `intercept`.
      this.server.register(path, () => {}, same, same, HANDLER_TYPES[descriptor.methodKind]);
    }
    this.announceStop = addStandardServices(this.server, [...new Set(METHODS.map((each) => each.descriptor.parent))]);
    this.injector = this.server.createConnectionInjector(ServerCredentials.createInsecure());
    this.widenWindows();
    if (broker.authentication.isRequired) this.scheduleCheck();
  }

  get openCalls(): number {
    return this.calls.size;
  }

  accept(socket: Socket): void {
    const key = keyOf(socket);
    const caller = new Caller(remoteOf(socket).host, certificateOf(socket));
    this.callers.set(key, caller);
    if (this.broker.authentication.isRequired) this.strangers.set(socket, { caller, waitedMs: 0 });
    socket.once('close', () => {
      if (this.callers.get(key) === caller) this.callers.delete(key);
      this.strangers.delete(socket);
    });
    this.injector.injectConnection(socket);
  }

  /** Refuses new calls, and gives those under way a bounded time to end. */
  async stop(graceMs: number): Promise<void> {
    this.isStopping = true;
    this.checkTimer?.cancel();
    this.announceStop();
    const closed = new Promise((resolve) => this.server.tryShutdown(resolve));
    for (const call of this.calls.keys()) call.windUp(STOPPING);
    // After the last health status, which is on its way.
    this.runtime.clock.defer(() => this.standardCalls.forEach((raw) => raw.sendStatus(statusOf(STOPPING))));
    const ended = Promise.all([closed, ...this.calls.values()]);
    await withDeadline(this.runtime.clock, graceMs, ended, () => STOPPING).catch(() => {});
    for (const call of this.calls.keys()) call.abort(STOPPING);
    this.server.forceShutdown();
  }

  /** Takes over the calls of Weir's own methods: grpc-js starts its handler only if the responder passes `start` on. */
  private intercept(path: string, raw: ServerInterceptingCallInterface): ServerInterceptingCall {
    const method = this.methods.get(path);
    return new ServerInterceptingCall(raw, {
      start: (next) => {
        if (this.calls.size + this.standardCalls.size >= limits.MAX_CALLS) {
          const full = retriable('BROKER_NOT_AVAILABLE', `${limits.MAX_CALLS} calls are open, which is the limit`);
          return raw.sendStatus(statusOf(full));
        }
        if (this.isStopping) return raw.sendStatus(statusOf(STOPPING));
        if (method) return this.start(method, raw);
        this.standardCalls.add(raw);
        this.partialRequests.watch(raw, (reason) => raw.sendStatus(statusOf(reason)));
        next({ onCancel: () => this.standardCalls.delete(raw) });
      },
    });
  }

  private start(method: Method, raw: ServerInterceptingCallInterface): void {
    const { name } = method.descriptor;
    this.callCounts.set(name, (this.callCounts.get(name) ?? 0) + 1);
    const caller = this.callers.get(keyOf(raw.getConnectionInfo()));
    if (!caller) return raw.sendStatus(statusOf(retriable('NETWORK_EXCEPTION', 'the connection has closed')));
    const call = new Call(this.runtime, this.broker, raw);
    this.partialRequests.watch(raw, (reason) => call.refuseRequests(reason));
    this.calls.set(
      call,
      call.run(method, caller).then(() => void this.calls.delete(call)),
    );
  }

  private checkIdentities(): void {
    for (const call of this.calls.keys()) call.checkIdentity();
  }

  private scheduleCheck(): void {
    this.checkTimer = this.runtime.clock.after(CHECK_INTERVAL_MS, () => {
      this.checkIdentities();
      for (const [socket, stranger] of this.strangers) {
        stranger.waitedMs += CHECK_INTERVAL_MS;
        if (stranger.caller.hasLoggedIn) this.strangers.delete(socket);
        else if (stranger.waitedMs > LOGIN_MS || socket.bytesRead > limits.MAX_LOGIN_BYTES) socket.destroy();
      }
      this.scheduleCheck();
    });
  }

  /** grpc-js has an option for the windows of a client only, so this reaches for its HTTP/2 server. */
  private widenWindows(): void {
    const { http2Servers } = this.server as unknown as { http2Servers: Map<Http2Server, unknown> };
    for (const http2Server of http2Servers.keys()) {
      http2Server.updateSettings({ initialWindowSize: limits.CALL_WINDOW_BYTES });
      http2Server.on('session', (session) => session.setLocalWindowSize(limits.CONNECTION_WINDOW_BYTES));
    }
  }
}
