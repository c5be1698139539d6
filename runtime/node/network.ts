import { connect, createServer, type OnReadOpts, Socket as TcpSocket, type SocketConstructorOpts } from 'node:net';
import { messageOf, WeirError } from '../errors.ts';
import { type Address, formatAddress, type Network, type Socket, type SocketEvents } from '../network.ts';
import { MiB } from '../sizes.ts';
import { listenOn } from './listen.ts';
import { remoteOf } from './remote.ts';

/** `write` asks for a pause once this much is queued beyond what the kernel took. */
const SEND_QUEUE_BYTES = MiB;
export const TCP_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };

/**
 * Every socket reads into this, and lends it to its receiver. Node's `data` events stop at 64 KiB, so a large request
 * would take several reads, an allocation for each, and one more to join them.
 */
const inbox = Buffer.allocUnsafeSlow(MiB);

/** Node offers `onread` only to a socket that is being constructed, so an accepted one hands its connection over. */
function adopt(accepted: TcpSocket, onread: OnReadOpts): TcpSocket {
  const internals = accepted as unknown as { _handle: unknown };
  const handle = internals._handle;
  internals._handle = null;
  accepted.destroy();
  return new TcpSocket({ handle, onread } as SocketConstructorOpts);
}

export class NodeSocket implements Socket {
  readonly tcp: TcpSocket;
  private readonly closed: Promise<Error | undefined>;
  private events: SocketEvents | undefined;
  private owesDrain = false;

  constructor(
    readonly remote: Address,
    open: (onread: OnReadOpts) => TcpSocket,
  ) {
    const tcp = open({ buffer: inbox, callback: (sizeBytes) => this.receive(sizeBytes) }).pause();
    this.tcp = tcp;
    this.closed = new Promise((resolve) => {
      let failure: Error | undefined;
      tcp.on('error', (error) => (failure ??= error));
      tcp.on('close', () => resolve(failure));
    });
    tcp.on('drain', () => {
      if (!this.owesDrain) return;
      this.owesDrain = false;
      this.events?.drain();
    });
  }

  start(events: SocketEvents): void {
    this.events = events;
    this.tcp.resume();
    void this.closed.then((error) => events.close(error));
  }

  write(parts: readonly Buffer[], sent?: () => void): boolean {
    const { tcp } = this;
    if (!tcp.writable) return true;
    const done = sent && ((error?: Error | null): unknown => error || tcp.destroyed || sent());
    if (parts.length === 1) {
      tcp.write(parts[0]!, done);
    } else {
      tcp.cork();
      parts.forEach((part, index) => tcp.write(part, index === parts.length - 1 ? done : undefined));
      tcp.uncork();
    }
    if (tcp.writableLength < SEND_QUEUE_BYTES) return true;
    this.owesDrain = true;
    return false;
  }

  pause(): void {
    this.tcp.pause();
  }

  resume(): void {
    this.tcp.resume();
  }

  end(): void {
    this.tcp.destroySoon();
  }

  destroy(): void {
    this.tcp.destroy();
  }

  /** For a socket that cannot read into the inbox. */
  deliver(chunk: Buffer): void {
    this.events?.data(chunk);
  }

  private receive(sizeBytes: number): boolean {
    this.events?.data(inbox.subarray(0, sizeBytes));
    return true;
  }
}

/** Resolves at `event`. Rejects with a `retriable` error. */
export function whenConnected(
  socket: NodeSocket,
  event: 'connect' | 'secureConnect',
  signal: AbortSignal,
): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const { tcp } = socket;
    const onAbort = (): void => fail(signal.reason);
    const fail = (cause: unknown): void => {
      signal.removeEventListener('abort', onAbort);
      tcp.destroy();
      const why = messageOf(cause) || (cause as NodeJS.ErrnoException).code;
      reject(new WeirError('retriable', `cannot connect to ${formatAddress(socket.remote)}: ${why}`, { cause }));
    };
    tcp.on('error', fail);
    tcp.once(event, () => {
      signal.removeEventListener('abort', onAbort);
      tcp.off('error', fail);
      resolve(socket);
    });
    if (signal.aborted) onAbort();
    else signal.addEventListener('abort', onAbort);
  });
}

export const nodeNetwork: Network = {
  async listen(address, accept) {
    const server = createServer({ ...TCP_OPTIONS, pauseOnConnect: true }, (accepted) => {
      accept(new NodeSocket(remoteOf(accepted), (onread) => adopt(accepted, onread)));
    });
    return {
      address: await listenOn(server, address),
      close: () => new Promise((resolve) => server.close(() => resolve())),
    };
  },

  connect(address, signal) {
    const socket = new NodeSocket(address, (onread) => connect({ ...address, ...TCP_OPTIONS, onread }));
    return whenConnected(socket, 'connect', signal);
  },
};
