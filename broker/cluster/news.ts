/** Lets a client that has changed the metadata through one broker see the change through any other. */
import type { LogPosition } from '#metadata/types';
import { withTimeLimit } from '#runtime/clock';
import type { BrokerContext } from '../context.ts';
import type { Method } from './types.ts';

/** A broker that is slower than this is left to its watch, and its clients to their retries. */
const PATIENCE_MS = 500;

const CATCH_UP: Method<LogPosition, null> = { name: 'cluster.catchUp' };

export function listenForNews({ calls, metadata }: BrokerContext): void {
  calls.handle(CATCH_UP, async ({ generation, index }, signal) => {
    const { position } = metadata;
    if (position.generation !== generation || position.index < index) await metadata.catchUp(signal);
    return null;
  });
}

/** Resolves once the other brokers' replicas have all that this one has, or have had their time. It never rejects. */
export async function spreadNews({ calls, metadata, directory, runtime }: BrokerContext): Promise<void> {
  const peers = directory.nodes().filter(({ nodeId }) => nodeId !== directory.self.nodeId);
  if (peers.length === 0) return;
  const { generation, index } = metadata.position;
  await withTimeLimit(runtime.clock, PATIENCE_MS, (signal) =>
    Promise.allSettled(peers.map((peer) => calls.call(peer, CATCH_UP, { generation, index }, signal))),
  );
}
