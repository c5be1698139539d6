/** The clients of a random run. Each loops until the stop, and finishes what it has begun. */
import type { TopicModel, TopicPlan } from './checker/history.ts';
import type { PartitionModel } from './checker/partition.ts';
import { Admin } from './clients/admin.ts';
import { Client } from './clients/client.ts';
import { commitOffset, readCommit } from './clients/committer.ts';
import { fetchFrom } from './clients/consumer.ts';
import { MAX_IN_FLIGHT, Producer } from './clients/producer.ts';
import type { Fleet } from './fleet.ts';
import type { Range, SeededRandom } from './world/random.ts';

function planTopics(random: SeededRandom): TopicPlan[] {
  const common = () => ({
    partitions: random.integer(1, 2),
    durability: random.pick([undefined, 'wal', 'object'] as const),
  });
  const retention = random.pick([{ retentionBytes: 4000 }, { retentionMs: 3000 }]);
  return [
    { name: 'kept', ...common() },
    { name: 'expiring', ...common(), ...retention },
    { name: 'churning', ...common(), churns: true },
  ].filter((_, index) => index === 0 || random.chance(0.7));
}

export class Workload {
  readonly clients: Client[] = [];
  /** Once set, clients finish what they have begun and start nothing new. */
  stopping = false;
  private readonly loops: Promise<void>[] = [];
  private readonly restMs: Range;
  private readonly valueBytes: Range;

  constructor(private readonly fleet: Fleet) {
    const { random } = fleet.world;
    this.restMs = [1, random.pick([1000, 2000, 4000])];
    this.valueBytes = [1, random.pick([100, 2000, 2000, 12_000])];
  }

  start(): void {
    const { random } = this.fleet.world;
    this.spawn(this.administer(this.newClient('admin'), planTopics(random)));
    for (const name of ['producer1', 'producer2']) {
      const client = this.newClient(name);
      // Two producers in one process pipeline their requests on the same connections.
      for (let lanes = random.integer(1, 2); lanes > 0; lanes--) this.repeat(client, (on) => this.produce(client, on));
    }
    for (const name of ['consumer1', 'consumer2']) {
      const client = this.newClient(name);
      this.repeat(client, (on) => this.consume(client, on));
    }
    for (const name of ['group1', 'group2'].slice(random.integer(0, 1))) {
      const client = this.newClient(name);
      this.repeat(client, (on) => this.commit(client, on));
    }
  }

  /** Resolves once every request that was begun has succeeded, or is not to be retried. */
  async stop(): Promise<void> {
    this.stopping = true;
    await Promise.all(this.loops);
  }

  /** The stop waits for `work`, and its failure fails the run. */
  spawn(work: Promise<void>): void {
    this.loops.push(work.catch((error: unknown) => this.fleet.world.scheduler.fail(error)));
  }

  /** Repeats `step`, with a short rest between, until the stop. */
  loop(client: Client, step: () => Promise<unknown>): void {
    const run = async (): Promise<void> => {
      while (!this.stopping) {
        await step();
        await client.sleep(50);
      }
    };
    this.spawn(run());
  }

  /** A client on its own machine, which the network's faults reach. */
  newClient(name: string): Client {
    const client = new Client(this.fleet, name);
    this.clients.push(client);
    return client;
  }

  /** Waits as long as this run's clients do between two requests. */
  rest(client: Client): Promise<void> {
    return client.sleep(client.random.latency(this.restMs));
  }

  /** Runs `session` on one partition after another. */
  private repeat(client: Client, session: (partition: PartitionModel) => Promise<void>): void {
    this.loop(client, async () => {
      const partitions = client.history.livePartitions();
      if (partitions.length > 0) await session(client.random.pick(partitions));
    });
  }

  /** Says, at each call, whether a session of a random length takes another step. */
  private session(client: Client, partition: PartitionModel, mostSteps: number): () => boolean {
    let left = client.random.integer(1, mostSteps);
    return () => left-- > 0 && !this.stopping && partition.topic.state === 'live';
  }

  private async produce(client: Client, partition: PartitionModel): Promise<void> {
    const { random } = client;
    const producer = await Producer.start(client, partition);
    for (const goesOn = this.session(client, partition, random.pick([2, 20])); goesOn();) {
      await producer.send(
        Array.from({ length: random.integer(1, MAX_IN_FLIGHT) }, () => random.latency(this.valueBytes)),
      );
      await this.rest(client);
    }
  }

  /** Waits at the end of the log, where an unsafe write would show, or replays it from the middle. */
  private async consume(client: Client, partition: PartitionModel): Promise<void> {
    const { random } = client;
    let offset = random.chance(0.6) ? partition.knownEnd : random.integer(partition.knownStart, partition.knownEnd);
    for (const goesOn = this.session(client, partition, 12); goesOn();) {
      const next = await fetchFrom(client, partition, {
        offset,
        maxBytes: random.pick([1, 5000, 50_000]),
        maxWaitMs: 1000,
      });
      if (next === 'gone') return this.rest(client);
      if (next === undefined) await client.backOff();
      else offset = next;
    }
  }

  private async commit(client: Client, partition: PartitionModel): Promise<void> {
    if (partition.topic.plan.churns) return;
    const model = client.history.commitsOf(client.name, partition);
    for (const goesOn = this.session(client, partition, 10); goesOn();) {
      const result = await (client.random.chance(0.6) ? commitOffset : readCommit)(client, model);
      await (result === undefined ? client.backOff() : this.rest(client));
    }
  }

  private async administer(client: Client, plans: readonly TopicPlan[]): Promise<void> {
    const { random } = client;
    const admin = new Admin(client);
    const topics: TopicModel[] = [];
    for (const plan of plans) topics.push(await admin.createTopic(plan));
    while (!this.stopping) {
      await client.sleep(random.latency([100, 6000]));
      const index = random.integer(0, topics.length - 1);
      const topic = topics[index];
      if (topic.plan.churns) {
        await admin.deleteTopic(topic);
        topics[index] = await admin.createTopic(topic.plan);
      } else if (random.chance(0.5) || topic.plan.retentionBytes) {
        await admin.setDurability(topic, random.pick(['wal', 'object']));
      } else {
        const partition = random.pick(topic.partitions);
        const { knownStart, knownEnd } = partition;
        await admin.deleteRecords(partition, random.pick([knownEnd, random.integer(knownStart, knownEnd)]));
      }
    }
  }
}
