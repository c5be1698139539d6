/** Who is asking. Every broker operation takes one first, so that access is decided in one place. */
export interface Principal {
  /** In Kafka's form, such as `User:alice`. */
  readonly name: string;
  /** The address that the request came from. */
  readonly host: string;
  /** What a gRPC client calls itself, for quotas. It proves nothing. */
  readonly clientId?: string;
  /** Marks a broker's own work, which no rule binds. Only `asBroker` sets it, so no name can claim it. */
  readonly isBroker?: true;
}

export function asBroker(job: string): Principal {
  return { name: `Broker:${job}`, host: '', isBroker: true };
}

export function anonymous(host: string): Principal {
  return { name: 'User:ANONYMOUS', host };
}
