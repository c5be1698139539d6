/**
 * TLS for every listener, from files that are read again every few seconds.
 *
 * - New connections get the newest files that fit together. Open ones are left alone.
 * - Client certificates are asked for only where there is an authority of our own to judge them by.
 */
import { constants } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { createServer as createHttpsServer, type Server as HttpsServer, type ServerOptions } from 'node:https';
import { isIP, type Socket as TcpSocket } from 'node:net';
import { connect, createSecureContext, createServer, type SecureContext, type SecureContextOptions } from 'node:tls';
import type { Server, TlsOptions, TLSSocket } from 'node:tls';
import { messageOf, WeirError } from '../errors.ts';
import type { Logger } from '../log.ts';
import { formatAddress, type Network } from '../network.ts';
import { type ConnectionLimits, limitConnections } from './connection-limit.ts';
import { listenOn } from './listen.ts';
import { NodeSocket, TCP_OPTIONS, whenConnected } from './network.ts';
import { certificateOf, remoteOf } from './remote.ts';

const RELOAD_INTERVAL_MS = 2000;
const HANDSHAKE_MS = 10_000;
const FAILURE_LOG_INTERVAL_MS = 10_000;

/** Paths of PEM files. */
export interface TlsFiles {
  cert: string;
  key: string;
  ca: string | undefined;
}

export type ClientAuth = 'optional' | 'required';

/** How one listener speaks TLS. */
export interface ListenerTls {
  keys: TlsKeys;
  clientAuth: ClientAuth;
}

interface Loaded {
  options: SecureContextOptions;
  context: SecureContext;
}

async function read({ cert, key, ca }: TlsFiles): Promise<SecureContextOptions> {
  // Some editors start a file with a byte order mark, which hides the first block from OpenSSL.
  const text = async (path: string): Promise<string> => (await readFile(path, 'utf8')).replace(/^\uFEFF/, '');
  const options = { cert: await text(cert), key: await text(key), ca: ca === undefined ? ca : await text(ca) };
  // Node takes an empty `ca` to mean every public authority.
  for (const name of ['cert', 'key', 'ca'] as const) {
    if (options[name]?.includes('-----BEGIN ') === false) throw new Error(`--tls-${name} is not a PEM file`);
  }
  // A resumed session would skip the check of its certificate.
  return { ...options, minVersion: 'TLSv1.2', secureOptions: constants.SSL_OP_NO_TICKET };
}

function wrap(tls: TLSSocket, remote = remoteOf(tls)): NodeSocket {
  const socket: NodeSocket = new NodeSocket(remote, () => tls.on('data', (chunk: Buffer) => socket.deliver(chunk)));
  return socket;
}

export class TlsKeys {
  private readonly servers = new Set<Server>();
  private readonly timer: NodeJS.Timeout;
  private problem: string | undefined;
  private loggedAtMs = -Infinity;

  private constructor(
    private readonly files: TlsFiles,
    private readonly log: Logger,
    private loaded: Loaded,
  ) {
    this.timer = setInterval(() => void this.reload(), RELOAD_INTERVAL_MS).unref();
  }

  static async open(files: TlsFiles, log: Logger): Promise<TlsKeys> {
    try {
      const options = await read(files);
      return new TlsKeys(files, log, { options, context: createSecureContext(options) });
    } catch (cause) {
      throw new WeirError('invalid', `cannot use the TLS certificate and key: ${messageOf(cause)}`, { cause });
    }
  }

  close(): void {
    clearInterval(this.timer);
  }

  createServer(clientAuth: ClientAuth, accept: (socket: TLSSocket) => void, options: TlsOptions = {}): Server {
    return this.follow(createServer({ ...TCP_OPTIONS, ...options, ...this.serverOptions(clientAuth) }, accept));
  }

  /** Never demands a certificate in the handshake, since probes have none. */
  createHttpsServer(options: ServerOptions): HttpsServer {
    return this.follow(createHttpsServer({ ...options, ...this.serverOptions('optional') }));
  }

  /** Its connections show this broker's certificate, and check the name in the other's. */
  network(clientAuth: ClientAuth, limits: ConnectionLimits): Network {
    return {
      listen: async (address, accept) => {
        const server = this.createServer(clientAuth, (tls) => {
          accept(Object.assign(wrap(tls), { certificate: certificateOf(tls) }));
        });
        limitConnections(server, limits);
        return {
          address: await listenOn(server, address),
          close: () => new Promise((resolve) => server.close(() => resolve())),
        };
      },
      connect: (address, signal) => {
        const servername = isIP(address.host) ? undefined : address.host;
        const tls = connect({ ...address, servername, secureContext: this.loaded.context });
        tls.setNoDelay().setKeepAlive(true, TCP_OPTIONS.keepAliveInitialDelay);
        return whenConnected(wrap(tls, address), 'secureConnect', signal);
      },
    };
  }

  private serverOptions(clientAuth: ClientAuth): TlsOptions {
    const requestCert = this.files.ca !== undefined;
    return { ...this.loaded.options, requestCert, rejectUnauthorized: clientAuth === 'required' };
  }

  /** Keeps the server's certificate current. Bounds handshakes, of which Node only times the pauses. */
  private follow<S extends Server>(server: S): S {
    const shaking = new Map<string, { socket: TcpSocket; timer: NodeJS.Timeout }>();
    const keyOf = (socket: TcpSocket): string => `${socket.localAddress} ${socket.remoteAddress} ${socket.remotePort}`;
    server.prependListener('connection', (socket: TcpSocket) => {
      const key = keyOf(socket);
      const timer = setTimeout(() => socket.destroy(), HANDSHAKE_MS).unref();
      shaking.set(key, { socket, timer });
      socket.once('close', () => {
        clearTimeout(timer);
        if (shaking.get(key)?.socket === socket) shaking.delete(key);
      });
    });
    server.prependListener('secureConnection', (socket: TLSSocket) => {
      socket.disableRenegotiation();
      clearTimeout(shaking.get(keyOf(socket))?.timer);
      shaking.delete(keyOf(socket));
    });
    server.on('tlsClientError', (error: Error & { code?: string; reason?: string }, socket: TLSSocket) => {
      const cause = (socket.authorizationError as unknown) ?? error.reason ?? error.code;
      // Load balancers test a port by connecting and leaving.
      if (cause !== 'ECONNRESET' && performance.now() - this.loggedAtMs >= FAILURE_LOG_INTERVAL_MS) {
        this.loggedAtMs = performance.now();
        this.log.warn({ client: formatAddress(remoteOf(socket)), cause }, 'a TLS handshake failed');
      }
      socket.destroy();
    });
    const close = server.close.bind(server);
    server.close = (done) => {
      this.servers.delete(server);
      for (const { socket } of shaking.values()) socket.destroy();
      return close(done);
    };
    this.servers.add(server);
    return server;
  }

  private async reload(): Promise<void> {
    try {
      const options = await read(this.files);
      if ((['cert', 'key', 'ca'] as const).some((name) => options[name] !== this.loaded.options[name])) {
        this.loaded = { options, context: createSecureContext(options) };
        for (const server of this.servers) server.setSecureContext(options);
        this.log.info({}, 'loaded new TLS files');
      }
      this.problem = undefined;
    } catch (error) {
      const cause = messageOf(error);
      if (cause !== this.problem) this.log.warn({ cause }, 'the TLS files cannot be used; keeping the earlier ones');
      this.problem = cause;
    }
  }
}
