/** Who is asking. Every broker operation takes one first, so that access is decided in one place. */
export interface Principal {
  /** In Kafka's form, such as `User:alice`. */
  readonly name: string;
  /** The address that the request came from. */
  readonly host: string;
}

export function anonymous(host: string): Principal {
  return { name: 'User:ANONYMOUS', host };
}
