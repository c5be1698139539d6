import { type Broker, createBroker } from '#broker/create-broker';
import { type BrokerSettings, DEFAULT_TUNING, type Tuning } from '#broker/settings';
import { IsolatedEvaluator } from '#broker/schemas/isolated-evaluator';
import { serveGrpc } from '#gateway/grpc/serve';
import { serveHttp } from '#gateway/http/server';
import type { Vitals } from '#gateway/http/vitals';
import { serveKafka } from '#gateway/kafka/serve';
import { openStore } from '#objectstore/open-store';
import { ThreadedInspector } from '#protocol/threaded-inspector';
import { ThreadedSifter } from '#protocol/threaded-sifter';
import { messageOf, WeirError } from '#runtime/errors';
import { type Address, formatAddress } from '#runtime/network';
import { BufferPool } from '#runtime/buffer-pool';
import { nodeClock } from '#runtime/node/clock';
import { nodeDisk } from '#runtime/node/disk';
import { nodeLogger } from '#runtime/node/log';
import { addProcessMetrics, NodeMetrics } from '#runtime/node/metrics';
import { nodeRandom } from '#runtime/node/random';
import type { Runtime } from '#runtime/runtime';
import { openSecurity } from './security.ts';
import { advertisedAddress, type KafkaListener } from './settings/kafka-listeners.ts';
import type { Plan } from './settings/plan.ts';
import { isWildcard } from './settings/values.ts';

export interface HostOptions {
  tuning?: Partial<Tuning>;
  /** Called when the broker cannot go on, just before it is aborted. By default the cause is logged. */
  onFatal?: (error: unknown) => void;
}

export interface RunningBroker {
  /** What to give a Kafka client, as `host:port`. */
  readonly bootstrap: string;
  /** What to give a gRPC client or `--server`, as `host:port`. */
  readonly server: string;
  /** The addresses bound, with real ports where 0 was asked for. */
  readonly listeners: Record<'kafka' | 'grpc' | 'http', Address> & { peer?: Address; kafkaListeners: KafkaListener[] };
  /** Flushes everything to the bucket. Rejects, and keeps the WAL, if that takes longer than the drain time-out. */
  stop(): Promise<void>;
  /** Stops without flushing, as a crash would. */
  abort(): Promise<void>;
}

function brokerSettings(plan: Plan, bound: RunningBroker['listeners'], tuning?: Partial<Tuning>): BrokerSettings {
  const advertised = ({ host, port }: Address): Address => ({
    host: plan.advertiseHost ?? (isWildcard(host) ? bound.kafka.host : host),
    port,
  });
  return {
    dataDir: plan.dataDir,
    nodeId: plan.nodeId,
    zone: plan.zone ?? null,
    endpoints: {
      kafka: advertised(bound.kafka),
      kafkaListeners: bound.kafkaListeners.map((each) => ({ name: each.name, ...advertisedAddress(each) })),
      http: advertised(bound.http),
      grpc: advertised(bound.grpc),
      peer: bound.peer ? advertised(bound.peer) : null,
    },
    walBytes: plan.walSize,
    flushIntervalMs: plan.flushInterval,
    durability: plan.durability,
    onLoss: plan.acceptLoss ? 'accept' : 'refuse',
    access: plan.auth
      ? { administrators: [plan.adminUser, ...(plan.administrators ?? [])].map((name) => `User:${name}`) }
      : undefined,
    tuning: { ...DEFAULT_TUNING, queueMemoryBytes: plan.queueMemory, ...tuning },
  };
}

/** Clients are served during the hand-over, so that they learn the new leaders from this broker. */
async function drain(broker: Broker, plan: Plan, stopGateways: () => Promise<unknown>): Promise<void> {
  const deadline = new AbortController();
  const timer = nodeClock.after(plan.drainTimeout, () => {
    deadline.abort(new WeirError('retriable', `--drain-timeout of ${plan.drainTimeout / 1000} s has passed`));
  });
  try {
    await broker.handOver(deadline.signal).finally(stopGateways);
    await broker.stop(deadline.signal);
  } catch (cause) {
    await broker.abort();
    const remedy = `keep ${plan.dataDir}, and the next start recovers the rest`;
    throw new WeirError('retriable', `stopped before all was flushed (${messageOf(cause)}); ${remedy}`, { cause });
  } finally {
    timer.cancel();
  }
}

/** Wires the real drivers to a broker. Listeners are bound first, so a taken port fails before any state is touched. */
export async function launchIncarnation(plan: Plan, { tuning, onFatal }: HostOptions): Promise<RunningBroker> {
  const log = nodeLogger(plan.logLevel);
  const metrics = new NodeMetrics();
  addProcessMetrics(metrics);
  let phase: ReturnType<Vitals['phase']> = 'starting';
  let monitoring: Broker['monitoring'] | undefined;
  const scrape: Vitals['scrape'] = async () => {
    await monitoring?.refresh();
    return metrics.scrape();
  };
  const starting = new AbortController();
  let running: RunningBroker | undefined;
  let failure: { error: unknown } | undefined;
  const fatal = (error: unknown): void => {
    if (failure) return;
    failure = { error };
    // A failure during the start is what the start rejects with.
    if (running) onFatal?.(error);
    starting.abort(error);
    running?.abort().catch((cause: unknown) => log.error({ err: cause }, 'aborting the broker failed'));
  };
  const security = await openSecurity(plan, log);
  const runtime: Runtime = {
    clock: nodeClock,
    random: nodeRandom,
    disk: nodeDisk,
    network: security.peerNetwork,
    buffers: new BufferPool(),
    log,
    metrics,
    fatal,
  };

  /** What has been opened, to be closed in reverse. */
  const closers: (() => unknown)[] = [() => security.close()];
  const closeAll = async (): Promise<void> => {
    phase = 'stopping';
    for (const close of closers.splice(0).reverse()) await close();
  };

  try {
    const { limits } = security;
    const kafka = await serveKafka(runtime, plan.kafka, {
      security: security.kafka(),
      limits: { connections: limits.total, connectionsPerAddress: limits.perAddress },
    });
    closers.push(() => kafka.stop());
    const kafkaListeners: KafkaListener[] = [];
    for (const each of plan.kafkaListeners ?? []) {
      kafkaListeners.push({ ...each, address: await kafka.listen(each.name, each.address, security.kafka(each)) });
    }
    const grpc = await serveGrpc(runtime, plan.grpc, { limits, tls: security.tls('grpc') });
    closers.push(() => grpc.abort());
    const http = await serveHttp({
      address: plan.http,
      tls: security.tls('http'),
      connectionsPerAddress: limits.perAddress,
      vitals: { phase: () => phase, scrape },
      hostNames: [plan.http.host, ...(plan.advertiseHost ? [plan.advertiseHost] : []), ...(plan.httpHosts ?? [])],
      log,
    });
    closers.push(() => http.close());
    const drivers =
      plan.cluster &&
      (await (await import('./cluster-drivers.ts')).openClusterDrivers(runtime, plan.cluster, plan.peer));
    if (drivers) closers.push(() => drivers.close());
    const store = await openStore({ bucket: plan.bucket, s3Endpoint: plan.s3Endpoint }, runtime);
    closers.push(() => store.close());
    const inspector = new ThreadedInspector(nodeClock);
    closers.push(() => inspector.close());
    const sifter = new ThreadedSifter(nodeClock);
    closers.push(() => sifter.close());
    const evaluator = new IsolatedEvaluator(nodeClock);
    closers.push(() => evaluator.close());

    const listeners = {
      kafka: kafka.address,
      kafkaListeners,
      grpc: grpc.address,
      http: http.address,
      ...(drivers && { peer: drivers.address }),
    };
    const settings = { ...brokerSettings(plan, listeners, tuning), auth: security.auth };
    const broker = await createBroker({
      runtime,
      store,
      inspector,
      sifter,
      evaluator,
      settings,
      cluster: drivers?.cluster,
      signal: starting.signal,
    });
    if (failure) {
      await broker.abort();
      throw failure.error;
    }
    kafka.attach(broker);
    grpc.attach(broker);
    http.attach(broker);
    monitoring = broker.monitoring;
    phase = 'ready';

    let ending: Promise<void> | undefined;
    const end = (steps: () => Promise<unknown>): Promise<void> => {
      phase = 'stopping';
      return (ending ??= steps()
        .finally(closeAll)
        .then(() => undefined));
    };
    running = {
      bootstrap: formatAddress(settings.endpoints.kafka),
      server: formatAddress(settings.endpoints.grpc!),
      listeners,
      async stop() {
        grpc.announceStop();
        await end(() => drain(broker, plan, () => Promise.all([kafka.stop(), grpc.stop()])));
        if (failure) throw failure.error;
      },
      abort: () => end(() => Promise.all([broker.abort(), kafka.stop(), grpc.abort()])),
    };
    return running;
  } catch (error) {
    await closeAll();
    throw error;
  }
}
