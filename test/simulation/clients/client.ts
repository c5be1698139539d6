import type { Broker } from '#broker/create-broker';
import { ErrorCode, type ErrorName } from '#protocol/generated/error-codes';
import { findCoordinatorApi } from '#protocol/generated/find-coordinator';
import { metadataApi, type MetadataResponse } from '#protocol/generated/metadata';
import { sleep } from '#runtime/clock';
import { WeirError } from '#runtime/errors';
import { type Address, formatAddress } from '#runtime/network';
import type { History } from '../checker/history.ts';
import { check } from '../checker/violation.ts';
import type { Fleet } from '../fleet.ts';
import type { Process } from '../world/machine.ts';
import type { SeededRandom } from '../world/random.ts';
import { Connection } from './connection.ts';

const ERROR_NAMES = new Map(Object.entries(ErrorCode).map(([name, code]) => [code as number, name as ErrorName]));

/** What stock clients try again after. Any other error fails the run, unless its caller expects it. */
const RETRIABLE: readonly ErrorName[] = [
  'UNKNOWN_TOPIC_OR_PARTITION',
  'UNKNOWN_TOPIC_ID',
  'LEADER_NOT_AVAILABLE',
  'NOT_LEADER_OR_FOLLOWER',
  'FENCED_LEADER_EPOCH',
  'UNKNOWN_LEADER_EPOCH',
  'REQUEST_TIMED_OUT',
  'KAFKA_STORAGE_ERROR',
  'NOT_ENOUGH_REPLICAS',
  'NOT_CONTROLLER',
  'NOT_COORDINATOR',
  'COORDINATOR_NOT_AVAILABLE',
  'COORDINATOR_LOAD_IN_PROGRESS',
];

/** How long a broker is told that it may take. The client itself waits a little longer. */
export const REQUEST_TIMEOUT_MS = 2000;
const PATIENCE_MS = 3000;

const never = new AbortController().signal;

/** A partition, by its topic's id. */
export interface Place {
  readonly topic: { readonly id: string };
  readonly index: number;
}

/** A client process: its connections, and its routing by Metadata and FindCoordinator. */
export class Client {
  readonly history: History;
  readonly random: SeededRandom;
  readonly process: Process;
  private readonly connections = new Map<string, Promise<Connection | undefined>>();
  private metadata: MetadataResponse | undefined;
  private readonly coordinators = new Map<string, Address>();
  /** The highest seen for each partition. Sent with fetches, it lets a replaced leader know better than to answer. */
  readonly leaderEpochs = new Map<Place, number>();
  private failures = 0;

  constructor(
    private readonly fleet: Fleet,
    readonly name: string,
  ) {
    this.history = fleet.history;
    this.random = fleet.world.random.fork();
    this.process = fleet.world.machine(name).start();
  }

  sleep(delayMs: number): Promise<void> {
    return sleep(this.process.runtime.clock, delayMs);
  }

  /** Waits before another try, and forgets the routes. */
  backOff(): Promise<void> {
    this.metadata = undefined;
    this.coordinators.clear();
    return this.sleep(Math.min(20 * 2 ** this.failures++, 600) * (0.5 + this.random.fraction()));
  }

  /** Repeats `attempt` until it returns something. */
  async retry<T>(attempt: () => Promise<T | undefined>): Promise<T> {
    for (;;) {
      const result = await attempt();
      if (result !== undefined) return result;
      await this.backOff();
    }
  }

  /** The name of an answer's error, or `retry` for a retriable one or no answer at all. */
  outcome(
    what: string,
    answer: { errorCode: number; errorMessage?: string | null } | undefined,
    ...expected: ErrorName[]
  ): ErrorName | 'retry' {
    const name = answer && ERROR_NAMES.get(answer.errorCode);
    const { world } = this.history;
    if (world.tracing) world.trace(`${this.name} ${what}: ${name ?? 'no answer'} ${answer?.errorMessage ?? ''}`);
    if (name === 'NONE') this.failures = 0;
    else this.history.count(name ?? 'requests without an answer');
    if (name && (name === 'NONE' || expected.includes(name))) return name;
    check(!answer || RETRIABLE.includes(name!), () => `${what} failed with ${name}: ${answer?.errorMessage}`);
    return 'retry';
  }

  async anyBroker(): Promise<Connection | undefined> {
    const addresses = this.fleet.addresses();
    const first = this.random.integer(0, addresses.length - 1);
    for (const address of [...addresses.slice(first), ...addresses.slice(0, first)]) {
      const connection = await this.connect(address);
      if (connection) return connection;
    }
    return undefined;
  }

  async fetchMetadata(): Promise<MetadataResponse | undefined> {
    const request = { topics: null, allowAutoTopicCreation: false };
    return (this.metadata = await (await this.anyBroker())?.call(metadataApi, request));
  }

  async leaderOf(partition: Place): Promise<Connection | undefined> {
    const find = (metadata = this.metadata) =>
      metadata?.topics
        .find(({ topicId }) => topicId === partition.topic.id)
        ?.partitions.find(({ partitionIndex }) => partitionIndex === partition.index);
    const metadata = find() ? this.metadata : await this.fetchMetadata();
    const place = find(metadata);
    const leader = metadata?.brokers.find(({ nodeId }) => nodeId === place?.leaderId);
    if (!place || !leader) return undefined;
    this.leaderEpochs.set(partition, Math.max(place.leaderEpoch, this.leaderEpochs.get(partition) ?? -1));
    return this.connect(leader);
  }

  /** `keyType` is Kafka's: 0 for a group, 1 for a transactional id. */
  async coordinatorOf(key: string, keyType = 0): Promise<Connection | undefined> {
    let address = this.coordinators.get(`${keyType} ${key}`);
    if (!address) {
      const found = await (await this.anyBroker())?.call(findCoordinatorApi, { key, keyType });
      if (this.outcome(`finding the coordinator of ${key}`, found) !== 'NONE') return undefined;
      this.coordinators.set(`${keyType} ${key}`, (address = found!));
    }
    return this.connect(address);
  }

  /**
   * Runs an operation that has no Kafka request in the process at the far end of `connection`, as a gateway would. The
   * call and its answer are delayed, blocked and lost as messages are. Undefined if no answer came.
   */
  invoke<T>(connection: Connection, operation: (broker: Broker) => Promise<T>): Promise<T | WeirError | undefined> {
    const { network, scheduler } = this.fleet.world;
    const { process, serving } = connection.witness;
    const carry = (from: Process, to: Process, arrive: () => void): void => {
      if (from.dead || network.isBlocked(from.machine.name, to.machine.name)) return;
      to.life.after(this.random.latency(network.latencyMs), arrive);
    };
    return new Promise((resolve) => {
      const timer = this.process.life.after(PATIENCE_MS, () => resolve(undefined));
      const answer = (result: T | WeirError): void =>
        carry(process, this.process, () => {
          timer.cancel();
          resolve(result);
        });
      const refuse = (error: unknown): void =>
        error instanceof WeirError && error.kind !== 'bug' ? answer(error) : scheduler.fail(error);
      if (serving)
        carry(this.process, process, () => void (async () => operation(serving.broker))().then(answer, refuse));
    });
  }

  private async connect({ host, port }: Address): Promise<Connection | undefined> {
    const key = formatAddress({ host, port });
    const cached = this.connections.get(key);
    const connection = await cached;
    if (connection && !connection.closed) return connection;
    if (this.connections.get(key) === cached) {
      const { network, clock } = this.process.runtime;
      const opening = network.connect({ host, port }, never).then(
        (socket) => new Connection(clock, socket, this.fleet.witnessAt(host), PATIENCE_MS),
        () => undefined,
      );
      this.connections.set(key, opening);
    }
    return this.connections.get(key);
  }
}
