import { invalid, retriable } from '#runtime/errors';
import { type Address, formatAddress, type Listener, type Network, type Socket } from '#runtime/network';
import type { Life } from './life.ts';
import type { Range, SeededRandom } from './random.ts';
import { SimulatedSocket, type Wire } from './socket.ts';

const CONNECT_TIMEOUT_MS = 3000;

/**
 * Connections between machines. An address belongs to whoever listens on it, whatever its host part says. Set the
 * public fields at any time to inject faults.
 */
export class SimulatedNetwork implements Wire {
  latencyMs: Range = [0.05, 1];
  splitChance = 0.1;
  highWaterBytes = 64 * 1024;
  readonly sockets = new Set<SimulatedSocket>();
  private readonly listeners = new Map<string, { life: Life; accept: (socket: Socket) => void }>();
  private readonly blocked = new Set<string>();
  private nextPort = 32768;

  constructor(readonly random: SeededRandom) {}

  /** Holds back everything that one machine sends to another, until `heal`. The other direction still works. */
  block({ from, to }: { from: string; to: string }): void {
    this.blocked.add(`${from}>${to}`);
  }

  isBlocked(from: string, to: string): boolean {
    return this.blocked.size > 0 && this.blocked.has(`${from}>${to}`);
  }

  heal(): void {
    this.blocked.clear();
    for (const socket of this.sockets) socket.wake();
  }

  /** Resets each connection of a machine, or of all, with the probability `share`. What is on its way is lost. */
  reset({ host, share = 1 }: { host?: string; share?: number } = {}): void {
    for (const socket of [...this.sockets]) {
      if ((host === undefined || socket.life.host === host) && this.random.chance(share)) socket.reset();
    }
  }

  /** The network as one process uses it. */
  attach(life: Life): Network {
    return {
      listen: (address, accept) => this.listen(life, address, accept),
      connect: (address, signal) => this.connect(life, address, signal),
    };
  }

  private async listen(life: Life, wanted: Address, accept: (socket: Socket) => void): Promise<Listener> {
    if (life.dead) return new Promise(() => {});
    const address = { host: wanted.host, port: wanted.port || this.nextPort++ };
    const key = formatAddress(address);
    if (this.listeners.has(key)) throw invalid('INVALID_CONFIG', `cannot listen on ${key}: the port is taken`);
    const entry = { life, accept };
    const unbind = (): void => void (this.listeners.get(key) === entry && this.listeners.delete(key));
    this.listeners.set(key, entry);
    life.atEnd(unbind);
    return { address, close: async () => unbind() };
  }

  private connect(life: Life, address: Address, signal: AbortSignal): Promise<Socket> {
    const key = formatAddress(address);
    return new Promise((resolve, reject) => {
      const fail = (cause: string): void => {
        signal.removeEventListener('abort', onAbort);
        reject(retriable('NETWORK_EXCEPTION', `cannot connect to ${key}: ${cause}`));
      };
      const onAbort = (): void => fail('given up');
      if (signal.aborted) return onAbort();
      signal.addEventListener('abort', onAbort);
      life.after(2 * this.random.latency(this.latencyMs), () => {
        if (signal.aborted) return;
        const server = this.listeners.get(key);
        if (!server) return fail('refused');
        if (this.isBlocked(life.host, server.life.host) || this.isBlocked(server.life.host, life.host)) {
          return void life.after(CONNECT_TIMEOUT_MS, () => fail('timed out'));
        }
        signal.removeEventListener('abort', onAbort);
        const near = new SimulatedSocket(this, life, address);
        const far = new SimulatedSocket(this, server.life, { host: life.host, port: this.nextPort++ });
        near.peer = far;
        far.peer = near;
        server.life.deliver(() => server.accept(far));
        resolve(near);
      });
    });
  }
}
