/** `weir dev` and `weir cluster`, as somebody at a terminal uses them. */
import { expect, onTestFailed, onTestFinished, test } from 'vitest';
import { canListen, freePort } from '#cli/programs/ports';
import { describeCluster, runWeir, waitFor, wireTo } from '../support/cluster.ts';
import { layoutFrom } from '../support/kafka-layout.ts';
import { fetchValues, produceValues, requestTopic } from '../support/kafka-requests.ts';
import { TOOLS_DIR } from '../support/programs.ts';
import { lastWords, runningWeir, scratchFolder } from '../support/system.ts';
import { WeirProcess } from '../support/weir.ts';

/** Every port that three brokers, MinIO and etcd take. */
const portsAround = (port: number) =>
  [0, 100, 200].flatMap((step) => [-2, 0, 3, 4, 5, 6, 7].map((offset) => port + step + offset));

const areFree = async (ports: number[]) => (await Promise.all(ports.map(canListen))).every(Boolean);

async function startDev(args: string[]) {
  const dev = new WeirProcess(['dev', ...args], { env: { WEIR_TOOLS_DIR: TOOLS_DIR } });
  onTestFailed(() => console.error(dev.stdout + dev.stderr));
  onTestFinished(() => dev.signal('SIGKILL').then(() => undefined));
  await dev.ready();
  return dev;
}

await describeCluster('the commands for a cluster', () => {
  test('weir dev runs one that can be seen, moved, drained and hurt, and keeps its data', async () => {
    let port = await freePort();
    while (!(await areFree(portsAround(port)))) port = await freePort();
    const place = ['--port', `${port}`, '--data-dir', await scratchFolder()];
    const dev = await startDev(place);
    expect(lastWords(await runWeir(['dev', ...place]))).toMatch(/port \d+ is taken/);
    const broker = (nodeId) => ({ bootstrap: `127.0.0.1:${port + 100 * (nodeId - 1)}` });
    const cluster = (...args) => runWeir(['cluster', ...args, '--server', `${port + 3}`]);
    const leaders = async () => (await layoutFrom(broker(1))).leaders.orders;

    const { topicId } = await requestTopic(await wireTo(broker(1)), { name: 'orders', numPartitions: 3 });
    const topic = { name: 'orders', topicId };
    expect((await cluster('move', 'orders', '0', '--to', '3')).stdout).toBe(
      'Partition 0 of topic orders is on broker 3.\n',
    );
    await waitFor(async () => produceValues(await wireTo(broker(3)), topic, ['kept']));
    const refused = [
      ['move orders 0 --to 9', 'broker 9 is not live'],
      ['move orders 3 --to 1', 'no partition 3 of topic'],
      ['move orders 0 --cancel', 'not moving'],
      ['move orders 0', 'give --to'],
      ['drain 9', 'broker 9 is not live'],
      ['drain three', 'whole number'],
    ];
    for (const [line, cause] of refused) expect(lastWords(await cluster(...line.split(' ')))).toContain(cause);

    expect((await cluster('drain', '2')).stdout).toContain('Broker 2 is drained');
    expect(await leaders()).not.toContain(2);
    const { stdout } = await cluster('status');
    expect(stdout).toMatch(/^ +2 +zone-2 +drained(, controller)? +0 +0 /m);
    expect(stdout).toContain('All partitions are available.');

    process.kill(Number(/kill -9 (\d+)/.exec(dev.stdout)[1]), 'SIGKILL');
    await waitFor(async () => expect(await fetchValues(await wireTo(broker(1)), topic)).toEqual(['kept']));
    expect(dev.stdout).toContain('Broker 3 has ended');
    expect(await dev.signal('SIGINT')).toMatchObject({ code: 0, stderr: '' });
    expect(await areFree(portsAround(port))).toBe(true);

    const again = await startDev([...place, '--brokers', '1']);
    await waitFor(async () => expect(await fetchValues(await wireTo(broker(1)), topic)).toEqual(['kept']));
    await again.signal('SIGKILL');
    await waitFor(async () => expect(await areFree(portsAround(port))).toBe(true));
  });

  test('weir cluster status knows a lone broker, and says what to do if the address is not one', async () => {
    const weir = await runningWeir();
    const statusAt = (port) => runWeir(['cluster', 'status', '--server', `127.0.0.1:${port}`]);
    expect((await statusAt(weir.ports.grpc)).stdout).toContain('this is a lone broker');
    expect(lastWords(await statusAt(weir.ports.http))).toMatch(/cannot reach a broker .* --server/);
    await weir.stop();
    expect(lastWords(await statusAt(weir.ports.grpc))).toMatch(/ECONNREFUSED.* --server/);
  });
});
