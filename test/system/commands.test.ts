/** `weir topic | queue | group | produce | consume`, as a user runs them. */
import { existsSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { freePort } from '#cli/programs/ports';
import { clientOf, collect, eventually, serverOf, startProgram } from '../support/client.ts';
import { lastWords, scratchFolder } from '../support/system.ts';
import { startWeir, type Weir, WEIR_COMMAND } from '../support/weir.ts';

let broker: Weir;
beforeAll(async () => void (broker = await startWeir()));
afterAll(() => broker?.dispose());

/** `words` are split at spaces; `rest` are passed as they are. */
function start(words: string, { input = '' as string | Buffer, rest = [] } = {}) {
  const env = { WEIR_SERVER: serverOf(broker) };
  return startProgram(process.execPath, [WEIR_COMMAND, ...words.split(' '), ...rest], { env, input });
}

async function weir(words: string, options?) {
  const { code, stdout, stderr } = await start(words, options).exited;
  expect(code, stderr).toBe(0);
  return stdout;
}

const json = async (words: string) => JSON.parse(await weir(`${words} --json`));
const refusal = async (words: string, options?) => lastWords(await start(words, options).exited);

test('a topic is made, filled, read, changed and deleted', async () => {
  expect(await weir('topic create shop --partitions 2 --config retention.ms=86400000')).toMatch(/with 2 partitions/);
  const input = '\uFEFFa\tone\r\n\r\nb\ttwo\tparts\r\nc\tthree';
  expect(await weir('produce shop --key-separator \\t --partition 1', { input })).toBe(
    'Published 3 records to shop.\n',
  );
  expect(await weir('consume shop --key-separator =')).toBe('a=one\nb=two\tparts\nc=three\n');
  expect(await weir('consume shop --from 1:1 --max 1')).toBe('two\tparts\n');
  expect(await json('topic trim shop --before 1:2')).toEqual([{ partition: 1, offset: 2 }]);
  await weir('topic configure shop --config max.message.bytes=5000 --unset retention.ms');
  expect(await json('topic grow shop --partitions 3')).toMatchObject({ partitionCount: 3 });
  const described = await weir('topic describe shop');
  expect(described).toMatch(/^ +1 +1 +- +2 +3 /m);
  expect(described).toMatch(/VALUE +FROM\nmax.message.bytes +5000 +topic\n$/);
  expect(await weir('topic list')).toMatch(/^shop +3$/m);
  await weir('topic delete shop');
  expect(await refusal('consume shop')).toMatch(/shop/);
});

test('records pass from consume --json to produce unchanged', async () => {
  const client = clientOf(serverOf(broker));
  const headers = [
    { key: 'h', value: Buffer.of(0xfe) },
    { key: 'h', value: null },
  ];
  await client.producer('from').sendAll([
    { key: Buffer.of(0xff), value: 'two\nlines', headers },
    { key: '', value: null },
  ]);
  await weir('produce to --format records', { input: await weir('consume from --json') });
  const [from, to] = await Promise.all(['from', 'to'].map((topic) => collect(client.read(topic))));
  expect(to.map((record) => ({ ...record, topic: 'from' }))).toEqual(from.map((record) => ({ ...record })));
});

test('a bad line is named, with what was published', async () => {
  const [input, file] = ['{"id": 1}\n\n{"id": 2,}\n{"id": 3}\n', join(await scratchFolder(), 'bad.jsonl')];
  await writeFile(file, input);
  expect(await refusal('produce bad', { rest: [file] })).toMatch(
    /bad.jsonl: line 3: not JSON .*nothing was published$/,
  );
  expect(await refusal('produce bad --format jsonl', { input })).toMatch(/line 3: .*published 1 record before it$/);
  expect(await refusal('produce bad', { input: `\n${'x'.repeat(2_000_000)}` })).toMatch(
    /^weir: line 2: .*max.message.bytes/,
  );
  expect(await weir('consume bad')).toBe('{"id": 1}\n');
});

test('a group goes on where its last run ended, and can be moved', async () => {
  await weir('produce log', { input: '1\n2\n3\n' });
  expect(await weir('consume log --group audit --max 1')).toBe('1\n');
  expect(await weir('group describe audit')).toMatch(/lag 2.*^log +0 +1 +3 +2 /ms);
  expect(await weir('consume log --group audit')).toBe('2\n3\n');
  expect(await json('group reset audit --topic log --to 0:2')).toEqual([{ partition: 0, offset: 2 }]);
  const following = start('consume log --group audit --follow');
  await eventually(() => expect(following.lines()).toEqual(['3']));
  expect(await following.signal('SIGINT')).toMatchObject({ code: 0 });
  expect(await json('group describe audit')).toMatchObject({ lag: 0, members: [] });
  await weir('group delete audit');
  expect(await json('group list')).toEqual([]);
});

test('a command works through a queue, whose dead letter is listed and redriven', async () => {
  const folder = await scratchFolder();
  await weir('produce mail --header kind=mail', { input: 'good\n$(touch oops); poison\nhopeless\n' });
  await weir(
    'queue create send --topic mail --from earliest --max-attempts 3 --backoff 100ms --filter header.kind=mail',
  );
  const script = `cd "$0"; v=$(cat); echo "$WEIR_JOB_ID $WEIR_JOB_ATTEMPT $v" >> seen
    case "$v" in *poison) echo 'no such user' >&2; exit 1;; hopeless) exit 65;; esac`;
  const work = 'queue work send --concurrency 8 --until-empty --reject-status 65 --json --';
  expect(JSON.parse(await weir(work, { rest: ['sh', '-c', script, folder] }))).toEqual({ acked: 1, failed: 4 });
  expect((await readFile(join(folder, 'seen'), 'utf8')).trim().split('\n').sort()).toEqual([
    '0-0 1 good',
    ...[1, 2, 3].map((attempt) => `0-1 ${attempt} $(touch oops); poison`),
    '0-2 1 hopeless',
  ]);
  expect(existsSync(join(folder, 'oops'))).toBe(false);
  expect(await weir('queue dead-letters send')).toMatch(
    /^0-1 .* 3 +max-attempts +exit status 1: no such user +\$\(touch/m,
  );
  expect(await json('queue redrive send --id 0-2')).toEqual({ redriven: 1 });
  expect(await weir('queue work send --until-empty -- cat')).toBe('hopeless');
  expect(await weir('queue describe send')).toMatch(/^backoff +100ms$.*^filter +header.kind=mail$/ms);
  expect((await json('queue update send --no-filter --lease 1m')).settings).toMatchObject({
    filters: [],
    leaseMs: 60_000,
    maxAttempts: 3,
  });
  await weir('queue pause send');
  await weir('queue seek send --to earliest');
  expect(await weir('queue list --topic mail')).toMatch(/^send +mail +shared, paused +\d +3 /m);
  expect(await json('queue purge send')).toEqual({ purged: 3 });
});

test('queue work lets its job end at Ctrl-C, and kills one that runs too long', async () => {
  const [client, gate] = [clientOf(serverOf(broker)), join(await scratchFolder(), 'gate')];
  await weir('queue create slow --topic new-topic --max-attempts 1');
  await client.publish('new-topic', { value: '' });
  const rest = ['sh', '-c', 'echo started; until [ -e "$0" ]; do sleep 0.05; done', gate];
  await weir('queue work slow --timeout 50ms --until-empty --', { rest });
  expect(await collect(client.queues.deadLetters('slow'))).toMatchObject([{ lastError: 'killed: ran for 50ms' }]);

  await client.queues.redrive('slow');
  const working = start('queue work slow --', { rest });
  await eventually(() => expect(working.lines()).toEqual(['started']));
  void working.signal('SIGINT');
  await eventually(() => expect(working.output.stderr).toContain('Waiting for 1 job'));
  await writeFile(gate, '');
  expect(await working.exited).toMatchObject({ code: 0, stderr: expect.stringContaining('Acked 1 job') });
});

test('a mistake gets one line that names it', async () => {
  const nobody = `127.0.0.1:${await freePort()}`;
  const cases = {
    [`produce t --server ${nobody}`]: /cannot reach a broker.* at 127/,
    [`queue work q --server ${nobody} -- cat`]: /cannot reach a broker/,
    'queue work missing -- cat': /missing/,
    'queue work q -- no-such-command': /cannot run "no-such-command"/,
    'queue work q wc -c': /unknown option '-c'.*put -- before/,
    'topic list --server http://localhost': /such as 127.0.0.1:9095/,
    'queue create q --topic t --backoff 100': /--backoff.*unit/,
    'produce t no-such-file': /no-such-file: there is no such file/,
  };
  for (const [words, expected] of Object.entries(cases)) expect(await refusal(words, { input: 'x' })).toMatch(expected);
});
