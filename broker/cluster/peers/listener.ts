import { formatAddress, type Address, type Listener, type Socket } from '#runtime/network';
import type { Runtime } from '#runtime/runtime';
import { Message, type Channel } from './channel.ts';
import { challenge, type Credentials } from './handshake.ts';

/** Connections that have not proved themselves yet. */
const MAX_STRANGERS = 256;
const STRANGER_LOG_INTERVAL_MS = 10_000;

/** One side of a trusted connection, which is for calls or for one mirror copy. */
export interface Conversation {
  message(type: number, payload: Buffer): void;
  closed(): void;
}

export interface PeerServices {
  credentials: Credentials;
  calls(channel: Channel): Conversation;
  mirror(channel: Channel): Conversation;
}

/** The peer port. It is bound before the broker starts, and turns everybody away until it has something to serve. */
export class PeerListener {
  private listener!: Listener;
  private services: PeerServices | undefined;
  private readonly channels = new Set<Channel>();
  private strangers = 0;
  private loggedAtMs = -Infinity;

  private constructor(private readonly runtime: Runtime) {}

  static async bind(runtime: Runtime, address: Address): Promise<PeerListener> {
    const peers = new PeerListener(runtime);
    peers.listener = await runtime.network.listen(address, (socket) => peers.accept(socket));
    return peers;
  }

  get address(): Address {
    return this.listener.address;
  }

  serve(services: PeerServices): void {
    this.services = services;
  }

  /** Ends every conversation. The port stays bound. */
  stopServing(): void {
    this.services = undefined;
    for (const channel of this.channels) channel.close('the broker is stopping');
  }

  async close(): Promise<void> {
    this.stopServing();
    await this.listener.close();
  }

  private accept(socket: Socket): void {
    const { services, runtime } = this;
    if (!services || this.strangers >= MAX_STRANGERS) return socket.destroy();
    let proved = false;
    let conversation: Conversation | undefined;
    this.strangers++;
    const channel: Channel = challenge(runtime, services.credentials, {
      socket,
      trusted: () => {
        proved = true;
        this.strangers--;
        return (type, payload) => {
          conversation ??= type === Message.openCopy ? services.mirror(channel) : services.calls(channel);
          conversation.message(type, payload);
        };
      },
      closed: (reason) => {
        this.channels.delete(channel);
        conversation?.closed();
        if (proved) return;
        this.strangers--;
        if (runtime.clock.monotonicMs() - this.loggedAtMs < STRANGER_LOG_INTERVAL_MS) return;
        this.loggedAtMs = runtime.clock.monotonicMs();
        runtime.log.warn({ from: formatAddress(socket.remote), cause: reason.message }, 'turned away a peer');
      },
    });
    this.channels.add(channel);
  }
}
