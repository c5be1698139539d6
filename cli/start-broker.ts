import { kindOf, messageOf, retriable } from '#runtime/errors';
import { nodeClock } from '#runtime/node/clock';
import { nodeLogger } from '#runtime/node/log';
import { nodeRandom } from '#runtime/node/random';
import { persist } from '#runtime/tasks';
import { type HostOptions, launchIncarnation, type RunningBroker } from './launch.ts';
import { type Plan, planBroker } from './settings/plan.ts';
import { type Flags, flagSource, resolveSettings } from './settings/sources.ts';

export type { HostOptions, RunningBroker };

/**
 * Starts a broker in this process. The options are the flags of `weir serve` in camel case, such as
 * `{ dataDir, kafka: 0, grpc: 0, http: 0 }`. `WEIR_` variables play no part.
 */
export async function startBroker({ tuning, onFatal, ...flags }: Flags & HostOptions = {}): Promise<RunningBroker> {
  return launchBroker(planBroker(resolveSettings([flagSource(flags)])), { tuning, onFatal });
}

/** Runs a broker. In a cluster, one that is fenced joins again as a new incarnation, on the same ports. */
export async function launchBroker(plan: Plan, { tuning, onFatal }: HostOptions): Promise<RunningBroker> {
  const log = nodeLogger(plan.logLevel);
  const giveUp = onFatal ?? ((error: unknown): void => log.error({ err: error }, 'the broker cannot go on'));
  const ending = new AbortController();
  const options: HostOptions = {
    tuning,
    onFatal(error) {
      if (!plan.cluster || kindOf(error) !== 'fenced' || ending.signal.aborted) return giveUp(error);
      log.warn({ cause: messageOf(error) }, 'joining the cluster again');
      current = current.then(rejoin);
      current.catch((cause: unknown) => ending.signal.aborted || giveUp(cause));
    },
  };
  const launch = (next: Plan): Promise<RunningBroker> => launchIncarnation(next, options);

  async function rejoin(fenced: RunningBroker): Promise<RunningBroker> {
    await fenced.abort();
    const waiting = { name: 'joining the cluster', signal: ending.signal };
    return persist({ clock: nodeClock, random: nodeRandom, log }, waiting, () =>
      launch({ ...plan, ...fenced.listeners }),
    );
  }

  let current = launch(plan);
  const { bootstrap, server, listeners } = await current;
  return {
    bootstrap,
    server,
    listeners,
    async stop() {
      ending.abort(retriable('BROKER_NOT_AVAILABLE', 'stopped while outside the cluster; keep the data folder'));
      await (await current).stop();
    },
    async abort() {
      ending.abort();
      await current.then(
        (broker) => broker.abort(),
        () => {},
      );
    },
  };
}
