import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Etcd3 } from 'etcd3';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { connectEtcd } from '#metadata/etcd/client';
import { joinPresence } from '#metadata/etcd/presence';
import { restoreMetadata } from '#metadata/restore';
import { openFolderStore } from '#objectstore/folder-store';
import { nodeClock } from '#runtime/node/clock';
import { nodeLogger } from '#runtime/node/log';
import { nodeRandom } from '#runtime/node/random';
import { RecordedMetrics } from '../simulation/world/metrics.ts';
import { etcdContract } from '../support/etcd-contract.ts';
import { startSecureEtcd } from '../support/etcd-secure.ts';
import { startEtcd } from '../support/etcd.ts';
import { failureOf, incarnate, openOn, say, words } from '../support/metadata.ts';
import { describeWith } from '../support/programs-suite.ts';

const runtime = {
  clock: nodeClock,
  random: nodeRandom,
  log: nodeLogger('silent'),
  metrics: new RecordedMetrics(),
  fatal: (error) => void Promise.reject(error),
};
const ALL = { from: 'a', to: 'z' };
let prefixCount = 0;

const newPrefix = () => `/weir/test-${++prefixCount}`;
const until = (holds) => vi.waitUntil(holds, { timeout: 60_000, interval: 50 }).then(() => {});

async function connect(options) {
  const etcd = await connectEtcd(options);
  onTestFinished(() => etcd.close());
  return etcd;
}

async function newStore() {
  const folder = await mkdtemp(join(tmpdir(), 'weir-etcd-bucket-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  return openFolderStore(folder);
}

async function open(store, options) {
  const metadata = await openOn({ runtime, store }, { etcd: await connect(options), snapshotEveryEntries: 25 });
  onTestFinished(() => metadata.close());
  return metadata;
}

async function present(options, incarnationId, leaseMs = 2000) {
  const etcd = await connect(options);
  const presence = await joinPresence({ runtime, etcd, incarnationId, leaseMs });
  onTestFinished(() => presence.leave());
  return Object.assign(presence, { etcd });
}

function contractOn(optionsOf) {
  etcdContract(async (body) => {
    const options = { ...optionsOf(), prefix: newPrefix() };
    await body({ a: await connect(options), b: await connect(options), until });
  });
}

await describeWith(['etcd'], 'three etcd members', () => {
  let cluster;
  beforeAll(async () => void (cluster = await startEtcd({ members: 3 })));
  afterAll(() => cluster?.close());

  describe('the contract', () => contractOn(() => ({ urls: cluster.endpoints })));

  async function leaderIndex() {
    for (const [at, hosts] of cluster.endpoints.entries()) {
      const client = new Etcd3({ hosts });
      const { leader, header } = await client.maintenance.status().finally(() => client.close());
      if (leader === header.member_id) return at;
    }
    return leaderIndex();
  }

  test.each([
    ['killed', (member) => member.kill(), (member) => member.start()],
    ['frozen', (member) => member.pause(), (member) => member.resume()],
  ])('writers go on, each change once and in order, when the leader that they use is %s', async (_, harm, heal) => {
    const leader = await leaderIndex();
    const urls = [...cluster.endpoints.slice(leader), ...cluster.endpoints.slice(0, leader)];
    const [store, options] = [await newStore(), { urls, prefix: newPrefix() }];
    const [a, b, idle] = await Promise.all([1, 2, 3].map(() => open(store, options)));
    const presence = await present(options, 1);
    const said = (name) => Array.from({ length: 40 }, (_, at) => `${name}${at}`);
    const writes = Promise.all([...said('a').map((word) => say(a, word)), ...said('b').map((word) => say(b, word))]);
    await new Promise((resolve) => idle.onChange(() => words(idle).length >= 10 && resolve()));
    await harm(cluster.members[leader]);
    const harmedAtMs = nodeClock.monotonicMs();
    onTestFinished(() => heal(cluster.members[leader]));
    await writes;
    await until(
      () => words(idle).length >= 80 && presence.heardAtMs > harmedAtMs && presence.steadySinceMs !== undefined,
    );
    const log = words(await open(store, options));
    expect(['a', 'b'].map((name) => log.filter((word) => word[0] === name))).toEqual([said('a'), said('b')]);
    expect(words(idle)).toEqual(log);
  });

  test('a change and a start wait for an etcd that is down', async () => {
    const [store, options] = [await newStore(), { urls: cluster.endpoints, prefix: newPrefix() }];
    const a = await open(store, options);
    await cluster.kill();
    const write = (await connect(options)).deleteRange(ALL);
    expect(await failureOf(write)).toEqual({ kind: 'retriable', message: expect.stringContaining('ECONNREFUSED') });
    const [, b] = await Promise.all([say(a, 'waited'), open(store, options), cluster.start()]);
    await until(() => words(b)[0] === 'waited');
  });

  test('the oldest lease is the controller, until it expires or is revoked', async () => {
    const options = { urls: cluster.endpoints, prefix: newPrefix() };
    const [a, b, c] = [
      await present(options, 9, 5000),
      await present(options, 4, 30_000),
      await present(options, 6, 30_000),
    ];
    expect([[...c.alive()], c.controller()]).toEqual([[9, 4, 6], 9]);
    await a.etcd.close();
    await until(() => c.controller() === 4);
    expect(a.steadySinceMs).toBeUndefined();
    await b.leave();
    await until(() => c.controller() === 6);
  });

  test('a restore continues the log in an etcd that has lost it', async () => {
    const [store, options] = [await newStore(), { urls: cluster.endpoints, prefix: newPrefix() }];
    const a = await open(store, options);
    const id = await incarnate(a);
    await say(a, 'kept');
    const etcd = await connect(options);
    await etcd.deleteRange(ALL);
    expect((await failureOf(open(store, options))).message).toContain('weir metadata restore');
    expect((await restoreMetadata({ runtime, store, etcd })).fencedIncarnationIds).toEqual([id]);
    await say(await open(store, options), 'after');
    await until(() => words(a).join() === 'kept,after');
    expect((await failureOf(say(a, 'late'))).kind).toBe('fenced');
  });
});

await describeWith(['etcd'], 'an etcd with TLS and users', () => {
  let secure;
  beforeAll(async () => void (secure = await startSecureEtcd()));
  afterAll(() => secure?.close());

  describe('the contract', () => contractOn(() => secure.options));

  const failureWith = async (changes) => failureOf((await connect({ ...secure.options, ...changes })).range(ALL));

  test('a wrong password, a missing one and a foreign prefix are refused at once', async () => {
    const refusal = (cause) => ({ kind: 'invalid', message: expect.stringMatching(`refuses this client: .*${cause}`) });
    expect(await failureWith({ password: 'wrong' })).toEqual(refusal('authentication failed'));
    expect(await failureWith({ username: undefined, password: undefined })).toEqual(
      refusal('(user name is empty|permission denied)'),
    );
    expect(await failureWith({ prefix: '/other' })).toEqual(refusal('permission denied'));
  });

  test('an untrusted server, another name and a missing client certificate are refused at once', async () => {
    const { ca, cert, key } = secure.options.tls;
    const refusal = (cause) => ({ kind: 'invalid', message: expect.stringContaining(cause) });
    const urls = [secure.options.urls[0].replace('127.0.0.1', 'localhost')];
    expect(await failureWith({ tls: { cert, key } })).toEqual(refusal('check --etcd-ca'));
    expect(await failureWith({ tls: { ca } })).toEqual(refusal('check --etcd-cert'));
    expect(await failureWith({ urls })).toEqual(refusal('for another name'));
  });

  test('a client logs in again when its token is gone', async () => {
    const a = await open(await newStore(), { ...secure.options, prefix: newPrefix() });
    await say(a, 'before');
    await secure.restart();
    await say(a, 'after');
    expect(words(a)).toEqual(['before', 'after']);
  });
});
