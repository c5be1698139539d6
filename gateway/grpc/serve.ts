import { type Socket, createServer } from 'node:net';
import type { Broker } from '#broker/create-broker';
import type { Address } from '#runtime/network';
import { type ConnectionLimits, limitConnections } from '#runtime/node/connection-limit';
import { listenOn } from '#runtime/node/listen';
import type { ListenerTls } from '#runtime/node/tls';
import type { Runtime } from '#runtime/runtime';
import { CLOSE_MS } from './limits.ts';
import type { GrpcServer } from './server.ts';

export interface GrpcGateway {
  /** The address bound, with the real port where 0 was asked for. */
  readonly address: Address;
  /** Starts serving. Clients that connected earlier have been waiting. */
  attach(broker: Broker): void;
  /** Makes health checks fail, and goes on serving. */
  announceStop(): void;
  /** Stops listening, ends streams as UNAVAILABLE, lets the answers under way go out for a bounded time, and closes. */
  stop(): Promise<void>;
  /** Closes now. */
  abort(): Promise<void>;
}

/** Binds the gRPC listener. grpc-js takes a third as long to load as the broker to start, so that waits for a client. */
export async function serveGrpc(
  runtime: Runtime,
  address: Address,
  { limits, tls }: { limits: ConnectionLimits; tls?: ListenerTls },
): Promise<GrpcGateway> {
  const sockets = new Set<Socket>();
  const waiting: Socket[] = [];
  let broker: Broker | undefined;
  let server: GrpcServer | undefined;
  let loading: Promise<void> | undefined;
  let stopping: Promise<void> | undefined;
  let isLeaving = false;

  async function load(served: Broker): Promise<void> {
    const { GrpcServer } = await import('./server.ts');
    server = new GrpcServer(runtime, served);
    if (isLeaving) server.announceStop();
    admit();
  }

  function admit(): void {
    if (!broker || stopping || waiting.length === 0) return;
    if (!server) return void (loading ??= load(broker).catch(runtime.fatal));
    for (const socket of waiting.splice(0)) if (!socket.destroyed) server.accept(socket);
  }

  async function close(graceMs: number): Promise<void> {
    listener.close();
    await loading;
    await server?.stop(graceMs);
    for (const socket of sockets) socket.destroy();
  }

  function addMetrics(): void {
    const { metrics } = runtime;
    metrics.counter({ name: 'weir_grpc_calls_total', help: 'gRPC calls received, by method.' }, () =>
      [...(server?.callCounts ?? [])].map(([method, value]) => ({ labels: { method }, value })),
    );
    metrics.gauge({ name: 'weir_grpc_open_calls', help: 'gRPC calls under way.' }, () => server?.openCalls ?? 0);
    metrics.gauge(
      { name: 'weir_grpc_partial_request_bytes', help: 'Memory of gRPC requests that have arrived only in part.' },
      () => server?.partialRequests.heldBytes ?? 0,
    );
    metrics.gauge({ name: 'weir_grpc_connections', help: 'Open gRPC connections.' }, () => sockets.size);
  }

  function accept(socket: Socket): void {
    sockets.add(socket);
    socket.on('error', () => {}).once('close', () => sockets.delete(socket));
    waiting.push(socket);
    admit();
  }

  const listener =
    tls?.keys.createServer(tls.clientAuth, accept, { ALPNProtocols: ['h2'] }) ??
    createServer({ noDelay: true }, accept);
  limitConnections(listener, limits);
  return {
    address: await listenOn(listener, address),
    attach(served) {
      broker = served;
      addMetrics();
      admit();
    },
    announceStop() {
      isLeaving = true;
      server?.announceStop();
    },
    stop: () => (stopping ??= close(CLOSE_MS)),
    abort: () => (stopping ??= close(0)),
  };
}
