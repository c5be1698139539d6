export interface Address {
  host: string;
  port: number;
}

export interface SocketEvents {
  /** `chunk` is only lent: the receiver copies what it keeps beyond this call. */
  data(chunk: Buffer): void;
  /** `write` returned false, and the queue has emptied since. */
  drain(): void;
  /** Called once, whichever side closed. */
  close(error?: Error): void;
}

/** What a trusted authority has vouched for. */
export interface ClientCertificate {
  /** The subject's common name. */
  name: string;
  expiresAtMs: number;
}

/** An ordered byte stream. */
export interface Socket {
  readonly remote: Address;
  readonly certificate?: ClientCertificate;
  /** Starts reading. Call it once. */
  start(events: SocketEvents): void;
  /**
   * Queues `parts`, which must not change until `sent` runs; after a failure it never does. False asks the writer to wait
   * for `drain`.
   */
  write(parts: readonly Buffer[], sent?: () => void): boolean;
  pause(): void;
  resume(): void;
  /** Closes once what is queued has been sent. */
  end(): void;
  /** Closes now. */
  destroy(): void;
}

export interface Listener {
  /** The address bound, with the real port where 0 was asked for. */
  readonly address: Address;
  /** Stops accepting. Open sockets stay with their owner. */
  close(): Promise<void>;
}

export interface Network {
  /** Rejects with an `invalid` error that names the address when it cannot be bound. */
  listen(address: Address, accept: (socket: Socket) => void): Promise<Listener>;
  /** Rejects with a `retriable` error. */
  connect(address: Address, signal: AbortSignal): Promise<Socket>;
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}
