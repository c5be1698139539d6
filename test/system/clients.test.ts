/** Stock client libraries with their default settings. Each runs the same round, and reports what it saw. */
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { runKafkaJs } from '../clients/kafkajs.ts';
import { startTarget, uniqueName } from '../support/kafka-target.ts';
import { javaCommand, runClient } from '../support/kafka-tools.ts';
import { CLIENTS_DIR, program } from '../support/programs.ts';
import { describeWith } from '../support/programs-suite.ts';

const FULL_ROUND = 'produces, consumes in a group, commits, seeks by time and administers';

/** Record i goes to partition i mod 3. A line is "partition offset key value". */
const RECORDS = Array.from({ length: 30 }, (_, i) => `${i % 3} ${Math.floor(i / 3)} key-${i} value-${i}`);
const byPartition = (lines) => lines.toSorted((a, b) => parseInt(a) - parseInt(b));

let broker;
beforeAll(async () => {
  broker = await startTarget();
});
afterAll(() => broker?.close());

function expectConsumed(seen) {
  expect(byPartition(seen.consumed)).toEqual(byPartition(RECORDS));
  expect(seen.committed).toEqual([10, 10, 10]);
}

function expectFullRound(seen) {
  expectConsumed(seen);
  expect(seen).toMatchObject({
    members: 1,
    // The time asked for is record 14's, which is in another partition.
    afterSeek: '0 5 key-15 value-15',
    startOffset: 4,
    partitions: 4,
    retentionMs: '172800000',
  });
}

async function reportOf(command, args) {
  return JSON.parse(await runClient(command, [...args, broker.bootstrap, uniqueName()]));
}

describe('KafkaJS', () => {
  test(FULL_ROUND, async () => expectFullRound(await runKafkaJs(broker.bootstrap, uniqueName())));
});

await describeWith(['java-clients'], "Apache Kafka's Java client", () => {
  test(FULL_ROUND, async () => {
    const { command, args } = await javaCommand('JavaClient');
    expectFullRound(await reportOf(command, args));
  });
});

await describeWith(['confluent-kafka'], 'confluent-kafka for Python', () => {
  test(FULL_ROUND, async () => {
    expectFullRound(await reportOf(await program('confluent-kafka'), [join(CLIENTS_DIR, 'python', 'client.py')]));
  });
});

await describeWith(['go-clients'], 'Go clients', () => {
  test.concurrent(`franz-go ${FULL_ROUND}`, async () => {
    expectFullRound(await reportOf(await program('go-clients'), ['franz-go']));
  });

  test.concurrent('a cooperative rebalance of franz-go takes from a member only what the new one gets', async () => {
    const { revoked, handedOver } = await reportOf(await program('go-clients'), ['cooperative']);
    expect(handedOver).toHaveLength(2);
    expect(revoked.sort()).toEqual(handedOver.sort());
  });

  test.concurrent.each(['sarama', 'kafka-go'])(
    '%s produces, consumes and commits with old versions',
    async (client) => {
      expectConsumed(await reportOf(await program('go-clients'), [client]));
    },
  );
});
