import { clusterOf } from '#broker/cluster/clustered';
import { PeerListener } from '#broker/cluster/peers/listener';
import { createBroker } from '#broker/create-broker';
import { anonymous } from '#broker/principal';
import { DEFAULT_TUNING } from '#broker/settings';
import { KiB, MiB } from '#runtime/sizes';

export const PRINCIPAL = anonymous('test');

/** Small enough that a few hundred records exercise files, segments, checkpoints and snapshots. */
export const SMALL_TUNING = {
  ...DEFAULT_TUNING,
  tailCacheBytes: 256 * KiB,
  walFileBytes: 64 * KiB,
  segmentBytes: 64 * KiB,
  blockCacheBytes: MiB,
  journalCheckpointBytes: 4 * KiB,
  upkeepIntervalMs: 1000,
  garbageGraceMs: 2000,
  snapshotEveryEntries: 32,
  replica: 'memory',
};

export function brokerSettings(host, { tuning = {}, ...settings } = {}) {
  return {
    dataDir: '/data',
    nodeId: 1,
    zone: null,
    endpoints: { kafka: { host, port: 9092 }, grpc: null, http: null, peer: { host, port: 9096 } },
    walBytes: 4 * MiB,
    flushIntervalMs: 2000,
    durability: 'wal',
    onLoss: 'refuse',
    ...settings,
    tuning: { ...SMALL_TUNING, ...tuning },
  };
}

/**
 * Starts a process with a real broker on a simulated machine. With `etcd` (a function from the process to its
 * connection) the broker is one of a cluster. A start that is refused ends the process, and rejects.
 */
export async function startSimulatedBroker(
  world,
  { machine = 'a', etcd, secret = 'secret', evaluator, ...overrides } = {},
) {
  const process = world.machine(machine).start();
  const { runtime, store } = process;
  const settings = brokerSettings(machine, overrides);
  try {
    const peers = etcd && (await PeerListener.bind(runtime, settings.endpoints.peer));
    const cluster = etcd && clusterOf({ etcd: etcd(process), secret, peers });
    const broker = await process.unlessEnded(createBroker({ runtime, store, settings, cluster, evaluator }));
    const stop = () => broker.stop(new AbortController().signal).finally(() => process.crash());
    return { broker, process, settings, stop };
  } catch (error) {
    process.crash();
    throw error;
  }
}
