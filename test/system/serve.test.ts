import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createTopic, fetchValues, produceValues } from '../support/kafka-requests.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { lastWords, loadOn, refusalOf, runningWeir, scratchFolder, testWeir } from '../support/system.ts';
import { WEIR_COMMAND, WeirProcess } from '../support/weir.ts';

const ANY_PORTS = ['--kafka', '127.0.0.1:0', '--grpc', '127.0.0.1:0', '--http', '127.0.0.1:0'];

function serve(args: string[], options): WeirProcess {
  const run = new WeirProcess(['serve', ...ANY_PORTS, ...args], options);
  onTestFinished(() => run.signal('SIGKILL'));
  return run;
}

const kafkaAddressOf = ({ stdout }) => /Kafka +(\S+)/.exec(stdout)[1];

test('with only ports given, it says where it listens and what an ack means, and keeps its data in .weir', async () => {
  const cwd = await scratchFolder();
  const first = serve([], { cwd });
  await first.ready();
  expect(first.stdout).toContain("An ack means that the write is fsynced to this broker's WAL");
  expect(first.stdout).toContain('The bucket is inside the data folder');
  const wire = await connectKafka(kafkaAddressOf(first));
  const topic = await createTopic(wire);
  await produceValues(wire, topic, ['kept']);

  const http = /HTTP +(\S+)/.exec(first.stdout)[1];
  for (const path of ['/healthz', '/readyz']) expect((await fetch(http + path)).status).toBe(200);
  expect(await (await fetch(`${http}/metrics`)).text()).toMatch(/^weir_kafka_requests_total\{.*Produce.*\} 1$/m);
  expect(await first.signal('SIGINT')).toMatchObject({ code: 0, stderr: '' });
  expect(existsSync(join(cwd, '.weir/bucket'))).toBe(true);

  const second = serve([], { cwd });
  await second.ready();
  expect(await fetchValues(await connectKafka(kafkaAddressOf(second)), topic)).toEqual(['kept']);
});

test('clients see the settings of a flag over a variable over a Windows config file', async () => {
  const cwd = await scratchFolder();
  const config =
    '\uFEFFnode-id: 7\r\nzone: from-file\r\nadvertise-host: from-file\r\nwal-size: 64MiB\r\nflush-interval: 7d\r\n';
  writeFileSync(join(cwd, 'weir.yaml'), config);
  const env = {
    WEIR_CONFIG: 'weir.yaml',
    WEIR_ZONE: 'from-env',
    WEIR_ADVERTISE_HOST: 'from-env',
    WEIR_PORT: 'tcp://x:1',
  };
  const run = serve(['--advertise-host', 'from-flag'], { cwd, env });
  await run.ready();
  const { brokers } = await (await connectKafka(kafkaAddressOf(run))).call('Metadata', { topics: [] });
  expect(brokers).toMatchObject([{ nodeId: 7, rack: 'from-env', host: 'from-flag' }]);
  expect(run.stdout).toContain('every 604800 s');
});

test.each([
  [['--wal-sise', '1GiB'], {}, "unknown option '--wal-sise' (Did you mean --wal-size?)"],
  [['--wal-size'], {}, "'--wal-size <size>' argument missing"],
  [['--wal-size', 'a\nlot'], {}, '--wal-size is "a\\nlot": expected a size'],
  [['--accept-loss', 'false'], {}, 'too many arguments'],
  [['--config', 'missing.yaml'], {}, 'cannot read the config file missing.yaml'],
  [['--config', '.'], {}, 'cannot read the config file .'],
  [['--kafka', '0.0.0.0:0'], {}, 'add --advertise-host'],
  [[], { WEIR_FLUSH_INTERVAL: '5' }, 'WEIR_FLUSH_INTERVAL is "5": expected a time with its unit'],
  [[], { WEIR_BUKCET: 's3://logs' }, 'did you mean WEIR_BUCKET?'],
])('%j with %j ends in one line, and nothing is written', async (args, env, message) => {
  const cwd = await scratchFolder();
  const exit = await serve(args, { cwd, env }).exited;
  expect(lastWords(exit)).toContain(message);
  expect([exit.stdout, existsSync(join(cwd, '.weir'))]).toEqual(['', false]);
});

test('a taken port or a busy data folder is refused, and its owner goes on', async () => {
  const owner = await runningWeir();
  const load = await loadOn([owner]);
  const dataDir = join(await scratchFolder(), 'data');
  const other = await testWeir({ dataDir });
  for (const flag of ['--kafka', '--grpc', '--http']) {
    expect(await refusalOf(other, { args: [flag, owner.bootstrap] })).toContain(
      `${owner.bootstrap}: the port is in use`,
    );
  }
  expect(existsSync(dataDir)).toBe(false);
  expect(await refusalOf(other, { args: ['--data-dir', owner.dataDir, '--accept-loss'] })).toContain(
    'another broker is using',
  );

  await load.progress();
  await load.finish();
  await owner.kill();
  await owner.start();
  expect(await load.verify()).toBe(load.ackedRecords);
});

test('a data folder is refused with any bucket but its own', async () => {
  const folder = await scratchFolder();
  const bucket = (name: string) => ({ args: ['--bucket', join(folder, name)] });
  await (await runningWeir(bucket('foreign'))).stop();
  const weir = await runningWeir(bucket('own'));
  const load = await loadOn([weir]);
  await load.finish();
  await weir.kill();

  for (const name of ['foreign', 'empty'])
    expect(await refusalOf(weir, bucket(name))).toMatch(/data folder|--data-dir/);
  await weir.start();
  expect(await load.verify()).toBe(load.ackedRecords);
});

test('an uncaught error is one line', async () => {
  const trap = 'data:text/javascript,process.on("SIGUSR2", () => Promise.reject(new TypeError("first\\nsecond")))';
  const weir = await runningWeir({ nodeArgs: ['--import', trap] });
  const { code, stderr } = await weir.process.signal('SIGUSR2');
  expect([code, stderr]).toEqual([1, expect.stringMatching(/^weir: internal error: first second \(at .*\)\n$/)]);
});

test('the manual lists every flag', () => {
  const manual = readFileSync(new URL('../../docs/configuration.md', import.meta.url), 'utf8');
  const flags = String(execFileSync(process.execPath, [WEIR_COMMAND, 'serve', '--help'])).match(/(?<=^ {2})--[\w-]+/gm);
  expect(flags.length).toBeGreaterThan(20);
  expect(flags.filter((flag) => !manual.includes(`\`${flag}\``))).toEqual([]);
});
