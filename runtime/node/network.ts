import { connect, createServer, type Socket as TcpSocket } from 'node:net';
import { messageOf, WeirError } from '../errors.ts';
import { type Address, formatAddress, type Network, type Socket, type SocketEvents } from '../network.ts';
import { MiB } from '../sizes.ts';
import { listenOn } from './listen.ts';

/** `write` asks for a pause once this much is queued beyond what the kernel took. */
const SEND_QUEUE_BYTES = MiB;
const TCP_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };

class NodeSocket implements Socket {
  readonly remote: Address;
  private readonly closed: Promise<Error | undefined>;
  private events: SocketEvents | undefined;
  private owesDrain = false;

  constructor(private readonly tcp: TcpSocket) {
    this.remote = { host: (tcp.remoteAddress ?? '').replace(/^::ffff:(?=\d+\.)/, ''), port: tcp.remotePort ?? 0 };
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
    this.tcp.on('data', (chunk: Buffer) => events.data(chunk));
    this.tcp.resume();
    void this.closed.then((error) => events.close(error));
  }

  write(parts: readonly Buffer[]): boolean {
    const { tcp } = this;
    if (!tcp.writable) return true;
    if (parts.length === 1) {
      tcp.write(parts[0]!);
    } else {
      tcp.cork();
      for (const part of parts) tcp.write(part);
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
}

export const nodeNetwork: Network = {
  async listen(address, accept) {
    const server = createServer({ ...TCP_OPTIONS, pauseOnConnect: true }, (tcp) => accept(new NodeSocket(tcp)));
    return {
      address: await listenOn(server, address),
      // The port is free at once. Node's callback would also wait for the open sockets.
      close: () => Promise.resolve(void server.close()),
    };
  },

  connect(address, signal) {
    return new Promise((resolve, reject) => {
      const tcp = connect({ ...address, ...TCP_OPTIONS }).pause();
      const onAbort = (): void => fail(signal.reason);
      const fail = (cause: unknown): void => {
        signal.removeEventListener('abort', onAbort);
        tcp.destroy();
        const why = messageOf(cause) || (cause as NodeJS.ErrnoException).code;
        reject(new WeirError('retriable', `cannot connect to ${formatAddress(address)}: ${why}`, { cause }));
      };
      tcp.on('error', fail);
      tcp.once('connect', () => {
        signal.removeEventListener('abort', onAbort);
        tcp.off('error', fail);
        resolve(new NodeSocket(tcp));
      });
      if (signal.aborted) onAbort();
      else signal.addEventListener('abort', onAbort);
    });
  },
};
