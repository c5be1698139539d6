/** Stock clients and tools on consumer groups (KIP-848) and share groups. */
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { describeConsumers } from '../support/epoch-member.ts';
import { describeGroup, untilCoordinating } from '../support/kafka-groups.ts';
import { createTopic, eventually, produceValues, retry } from '../support/kafka-requests.ts';
import { startTarget } from '../support/kafka-target.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { startJavaClient, startLineClient } from '../support/line-client.ts';
import { CLIENTS_DIR, program } from '../support/programs.ts';
import { describeWith } from '../support/programs-suite.ts';

await describeWith(['java-clients', 'confluent-kafka', 'go-clients'], 'stock clients', () => {
  let broker, tools, wire;
  beforeAll(async () => {
    broker = await startTarget();
    tools = await startKafkaTools(broker.bootstrap);
    wire = await connectKafka(broker.bootstrap);
    await untilCoordinating(wire);
  });
  afterAll(async () => {
    wire?.close();
    tools?.close();
    await broker?.close();
  });

  function kafka(line: string) {
    const [tool, ...args] = line.split(' ');
    return tools.run(tool, args);
  }

  test('Java, librdkafka and franz-go join a live classic group and leave it, and each record is read once', async () => {
    const topic = await createTopic(wire, { partitions: 4 });
    const { name } = topic;
    await kafka(`configs --alter --group ${name} --add-config consumer.heartbeat.interval.ms=200`);
    const [members, sent] = [[], []];
    const holding = (member) => member.told('assigned').length - member.told('revoked').length;
    /** Waits for these counts of partitions, then sees a record through each partition. */
    async function settle(...counts) {
      await eventually(() => members.map(holding)).toEqual(counts);
      for (const partition of [0, 1, 2, 3])
        await produceValues(wire, topic, [`${sent.push(`${sent.length}`) - 1}`], { partition });
      await eventually(() => new Set(members.flatMap((member) => member.told('got'))).size).toBe(sent.length);
    }

    members.push(await startJavaClient('GroupMember', [broker.bootstrap, name, 'classic']));
    await settle(4);
    members.push(await startJavaClient('GroupMember', [broker.bootstrap, name, 'consumer']));
    await settle(2, 2);
    members.push(
      startLineClient(await program('confluent-kafka'), [
        join(CLIENTS_DIR, 'python', 'member.py'),
        broker.bootstrap,
        name,
      ]),
      startLineClient(await program('go-clients'), ['member', broker.bootstrap, name]),
    );
    await settle(1, 1, 1, 1);
    const { members: described } = await describeConsumers(wire, name);
    expect(described.map(({ memberType }) => memberType).sort()).toEqual([0, 1, 1, 1]);
    expect(await kafka(`consumer-groups --describe --group ${name} --state`)).toMatch(/uniform\s+Stable\s+4/);
    expect(await kafka(`consumer-groups --describe --group ${name} --members --verbose`)).toMatch(/rdkafka/);
    expect(await kafka('groups --list')).toMatch(new RegExp(`${name}\\s+Consumer\\s+consumer`));

    await Promise.all(members.slice(1).map((member) => member.stop()));
    await settle(4, 0, 0, 0);
    await eventually(() => describeGroup(wire, name)).toMatchObject({
      groupState: 'Stable',
      protocolData: 'cooperative-sticky',
    });
    await members[0].stop();
    expect(members.flatMap((member) => member.told('got')).sort()).toEqual(sent.sort());
    expect(members.slice(1).flatMap((member) => member.told('lost'))).toEqual([]);
  });

  test("Java's share consumers work two topics, and kafka-share-groups describes, resets and deletes", async () => {
    const [first, second] = [await createTopic(wire, { partitions: 2 }), await createTopic(wire)];
    const group = first.name;
    await kafka(`configs --alter --group ${group} --add-config share.auto.offset.reset=earliest`);
    await produceValues(wire, first, ['a', 'flaky', 'poison']);
    await produceValues(wire, first, ['slow', 'b'], { partition: 1 });
    await produceValues(wire, second, ['c']);
    const args = [broker.bootstrap, group, `${first.name},${second.name}`, 'batch_optimized,record_limit'];
    const workers = await startJavaClient('ShareWorkers', args);
    await eventually(() => workers.told('acked').sort()).toEqual(['a', 'b', 'c', 'flaky', 'slow']);
    expect(workers.told('got').sort()).toEqual([
      'a 1',
      'b 1',
      'c 1',
      'flaky 1',
      'flaky 2',
      'poison 1',
      'slow 1',
      'slow 1',
    ]);

    const offsets = () => kafka(`share-groups --describe --group ${group}`);
    await eventually(offsets).toMatch(new RegExp(`${first.name}\\s+0\\s+3\\s+0`));
    expect(await kafka('share-groups --list --state')).toMatch(new RegExp(`${group}\\s+Stable`));
    expect(await kafka(`share-groups --describe --group ${group} --members`)).toContain(`${second.name}:0`);
    await workers.stop();

    await retry(() =>
      kafka(`share-groups --reset-offsets --group ${group} --topic ${first.name} --to-earliest --execute`),
    );
    await eventually(offsets).toMatch(new RegExp(`${first.name}\\s+0\\s+0\\s+3`));
    await kafka(`share-groups --delete-offsets --group ${group} --topic ${second.name}`);
    expect(await offsets()).not.toContain(second.name);
    await kafka(`share-groups --delete --group ${group}`);
    expect(await kafka('share-groups --list')).not.toContain(group);
  });

  test('kafka-features and kafka-metadata-quorum describe the cluster', async () => {
    expect(await kafka('features describe')).toMatch(/share\.version.*FinalizedVersionLevel: 2/);
    expect(await kafka('metadata-quorum describe --status')).toMatch(/LeaderId:\s+1/);
  });
});
