/** A second broker stands in for Kafka. */
import { expect, test } from 'vitest';
import { connect } from '#client/index';
import { runWeir } from '../support/cluster.ts';
import { lastWords, runningWeir } from '../support/system.ts';

test('a cutover is refused while a group has yet to read records that only the source still has', async () => {
  const [source, target] = await Promise.all([runningWeir(), runningWeir()]);
  const server = `127.0.0.1:${target.ports.grpc}`;
  const theirs = connect(`127.0.0.1:${source.ports.grpc}`);
  const migrate = (...args: string[]) =>
    runWeir(['migrate', ...args, 'orders', '--json', '--source', source.bootstrap, '--server', server]);
  await theirs.topics.create('orders', { partitions: 1 });
  await theirs.producer('orders').sendAll(['a', 'b', 'c', 'd'].map((value) => ({ value })));
  await theirs.groups.reset('readers', { topic: 'orders', to: 'earliest' });
  expect(await migrate('start', '--once')).toMatchObject({ code: 0 });
  expect(await runWeir(['topic', 'trim', 'orders', '--before', '0:3', '--server', server])).toMatchObject({ code: 0 });

  expect(JSON.parse((await migrate('verify')).stdout)).toMatchObject([{ equalRecords: 1, droppedOffsets: 3 }]);
  expect(lastWords(await migrate('cutover', '--quiet', '1ms'))).toContain(
    'the group readers has yet to read offsets 0 to 2 of orders-0, which Weir no longer has',
  );
  await theirs.groups.reset('readers', { topic: 'orders', to: 'latest' });
  expect(await migrate('cutover', '--quiet', '1ms')).toMatchObject({ code: 0 });
  await theirs.close();
});
