import type { Client } from '#client/index';
import { securityOf } from './credentials.ts';
import type { RemoteOptions } from './options.ts';

/** Runs `work` with a client, which is loaded only now so that it costs `weir serve` nothing. */
export async function withClient(options: RemoteOptions, work: (weir: Client) => Promise<void>): Promise<void> {
  const { connect } = await import('#client/index');
  const weir = connect(options.server, { ...securityOf(options), failFast: true });
  try {
    await work(weir);
  } finally {
    await weir.close();
  }
}
