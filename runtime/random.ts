export interface Random {
  /** Uniform in [0, 1). */
  fraction(): number;
  /** Fit for ids and nonces. */
  bytes(count: number): Buffer;
}

/** A 128-bit id as Kafka prints its own: 22 characters of URL-safe base64 that never start with a dash. */
export function randomId(random: Random): string {
  for (;;) {
    const id = random.bytes(16).toString('base64url');
    if (!id.startsWith('-')) return id;
  }
}
