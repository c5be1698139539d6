import { describe, expect, test } from 'vitest';
import { WeirError } from '#runtime/errors';
import { deferred } from '#runtime/waiting';
import { SimulatedEtcd } from '../../simulation/world/etcd.ts';
import { etcdWorld, failureOf, incarnate, openOn, say, sayMany, words } from '../../support/metadata.ts';

function inCluster(name, body, seed = 1) {
  test(name, () => {
    const cluster = etcdWorld(seed);
    return cluster.world.run(() => body(cluster));
  });
}

const refusal = (pattern) => ({ kind: 'invalid', message: expect.stringMatching(pattern) });
const entryKeys = (world) => world.bucket.keys('metadata/log/');

inCluster('a refusal that rests on an entry in etcd alone waits until that is settled', async ({ world, open }) => {
  const [a, b] = [await open('a'), await open('b')];
  world.bucket.down = true;
  const saying = say(a, 'taken');
  await world.until(() => words(b).length > 0);
  let refusal;
  void failureOf(
    b.change(() => {
      throw new WeirError('invalid', 'it is taken');
    }),
  ).then((failure) => (refusal = failure));
  await world.sleep(5000);
  expect(refusal).toBeUndefined();
  world.bucket.down = false;
  await saying;
  await world.until(() => refusal?.message === 'it is taken');
});

describe('becoming a cluster', () => {
  inCluster(
    "keeps a lone broker's metadata, and turns the bucket driver away with the remedy",
    async ({ world, open }) => {
      const lone = await openOn(world.process);
      await say(lone, 'lone');
      const member = await open('a', { expectedClusterId: lone.clusterId });
      await say(member, 'cluster');
      expect(await failureOf(say(lone, 'fork'))).toEqual({
        kind: 'fenced',
        message: expect.stringContaining('--etcd'),
      });
      expect(await failureOf(openOn(world.process))).toEqual(refusal('start with --etcd'));
      expect(words(await open('b'))).toEqual(['lone', 'cluster']);
    },
  );

  test('happens once when several start together, whenever some of them crash', async () => {
    for (let seed = 1; seed <= 40; seed++) {
      const { world, etcd, start, open } = etcdWorld(seed);
      await world.run(async () => {
        if (seed % 2) await openOn(world.process);
        etcd.faultChance = world.bucket.faultChance = seed % 3 ? 0 : 0.05;
        const starts = ['a', 'b', 'c'].map((host, at) => {
          const { process, etcd } = start(host);
          if (at >= seed % 4) world.scheduler.after(world.random.integer(0, 200), () => process.crash());
          return process.unlessEnded(openOn(process, { etcd }));
        });
        await Promise.all(starts);
        const last = await open('d');
        expect(last.position).toEqual({ generation: 1, index: 2 });
        await say(last, 'works');
      });
    }
  });

  inCluster('cannot happen into two etcds', async ({ world, open }) => {
    const other = new SimulatedEtcd(world.scheduler, world.random.fork());
    const outcomes = await Promise.allSettled([open('a'), open('b', { etcd: other.attach(world.process.life) })]);
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
  });

  inCluster("refuses an etcd with another bucket's log, and writes nothing", async ({ world, etcd, open }) => {
    (await open('a')).process.crash();
    const { revision } = etcd;
    world.bucket.objects.clear();
    expect(await failureOf(open('b'))).toEqual(refusal('etcd .* belongs to cluster .* is empty'));
    expect(world.bucket.keys()).toEqual([]);
    const { clusterId } = await openOn(world.process);
    expect(await failureOf(open('b'))).toEqual(refusal(`holds cluster ${clusterId}`));
    expect([world.bucket.keys().length, etcd.revision]).toEqual([1, revision]);
  });

  inCluster('waits for an etcd that is briefly down, and says so', async ({ world, etcd, open }) => {
    etcd.down = true;
    world.scheduler.after(8000, () => (etcd.down = false));
    const { process } = await open('a');
    expect(process.logged[0]).toMatchObject({ level: 'warn', fields: { cause: expect.stringContaining('etcd') } });
  });
});

describe('replicas', () => {
  inCluster('hear of a change through the watch', async ({ world, open }) => {
    const [a, b] = [await open('a'), await open('b')];
    await world.sleep(100);
    await say(a, 'news');
    await world.until(() => words(b).length === 1, { timeoutMs: 20 });
  });

  for (const fault of ['hangWatches', 'endWatches']) {
    inCluster(`catch up after ${fault}, and get a working watch again`, async ({ world, etcd, open }) => {
      const [a, b] = [await open('a'), await open('b')];
      await world.sleep(100);
      etcd[fault]();
      await say(a, 'missed');
      await world.until(() => words(b).length === 1, { timeoutMs: 600 });
      await world.sleep(1200);
      for (let count = 2; count < 8; count++) {
        await say(a, 'news');
        await world.until(() => words(b).length === count, { timeoutMs: 20 });
      }
    });
  }

  for (const snapshotEveryEntries of [1000, 10]) {
    inCluster(
      `turn to the bucket for what etcd has dropped, with snapshots every ${snapshotEveryEntries}`,
      async ({ world, etcd, open }) => {
        const [a, b] = [await open('a', { snapshotEveryEntries }), await open('b')];
        etcd.unreachableFrom.add('b');
        const said = await sayMany(a, 80);
        await world.sleep(45_000);
        expect([etcd.keys(), etcd.compactedRevision]).toEqual([['log/head'], etcd.revision]);
        await say(a, 'last');
        etcd.unreachableFrom.clear();
        await b.catchUp();
        expect(words(b)).toEqual([...said, 'last']);
      },
    );
  }

  for (const fate of ['lost', 'unanswered', 'late']) {
    inCluster(`apply once a transaction that was ${fate}`, async ({ world, etcd, open }) => {
      const a = await open('a');
      etcd.intercept = ({ method }) => (method === 'swap' ? ((etcd.intercept = undefined), fate) : undefined);
      await Promise.all([say(a, 'one'), say(a, 'two')]);
      await world.sleep(10_000);
      expect(words(await open('b'))).toEqual(['one', 'two']);
    });
  }
});

describe('settling', () => {
  inCluster(
    'lets entries be dropped by a user who may not compact, with one warning',
    async ({ world, etcd, start, open }) => {
      const compact = () => Promise.reject(new WeirError('invalid', 'permission denied'));
      const a = await open('a', { etcd: { ...start('a').etcd, compact } });
      await say(a, 'dropped');
      await world.sleep(60_000);
      expect(etcd.keys()).toEqual(['log/head']);
      expect(a.process.logged).toMatchObject([{ message: expect.stringContaining('--auto-compaction-retention') }]);
    },
  );

  inCluster('holds back a change, and dropping from etcd, while the bucket is down', async ({ world, etcd, open }) => {
    const [a, b] = [await open('a'), await open('b')];
    world.bucket.down = true;
    let finished = 0;
    const change = say(a, 'held').then(() => finished++);
    await world.until(() => words(b).length === 1);
    const waits = [b.whenSettled(), b.change(() => {})].map((wait) => wait.then(() => finished++));
    await world.sleep(60_000);
    expect([finished, etcd.keys('log/entries/').length]).toEqual([0, 1]);
    world.bucket.down = false;
    await Promise.all([change, ...waits]);
    expect(entryKeys(world)).toHaveLength(3);
  });

  inCluster('is finished by others when the writer dies, before any later entry counts', async ({ world, open }) => {
    const [a, b, c] = [await open('a'), await open('b'), await open('c')];
    world.bucket.unreachableFrom.add('a').add('c');
    void say(a, 'orphan');
    await world.until(() => words(b).length === 1);
    a.process.crash();
    await say(b, 'next');
    expect(entryKeys(world)).toHaveLength(4);
    void say(c, 'unasked');
    await world.until(() => entryKeys(world).length === 5, { timeoutMs: 2000 });
  });
});

describe('a lost etcd', () => {
  inCluster(
    'needs a restore, which loses nothing settled and fences everyone',
    async ({ world, etcd, open, restore }) => {
      const [a, idle] = [await open('a', { snapshotEveryEntries: 4 }), await open('b')];
      const id = await incarnate(a);
      const said = await sayMany(a, 20);
      etcd.wipe();
      const held = failureOf(say(a, 'held'));
      expect(await failureOf(open('c'))).toEqual(refusal('holds no metadata log.*weir metadata restore'));
      expect(await restore()).toMatchObject({
        clusterId: a.clusterId,
        position: { generation: 2 },
        fencedIncarnationIds: [id],
      });
      expect((await held).kind).toBe('fenced');
      const c = await open('c');
      await say(c, 'after');
      await world.until(() => words(idle).length === 21);
      expect([words(idle), idle.view.incarnations.get(id).state]).toEqual([[...said, 'after'], 'fenced']);
    },
  );

  inCluster(
    "is restored while an old entry's copy is still on its way to the bucket",
    async ({ world, etcd, open, restore }) => {
      const [a, b] = [await open('a'), await open('b')];
      await incarnate(a);
      const landing = deferred();
      world.bucket.intercept = ({ method, host }) =>
        method === 'create' && 'ab'.includes(host) ? { landsAfter: landing.promise } : undefined;
      const change = failureOf(say(a, 'doomed'));
      await world.until(() => words(b).length === 1);
      const wait = failureOf(b.whenSettled());
      const heard = [];
      b.onChange((changes) => heard.push(...changes));
      etcd.wipe();
      await restore();
      const closing = entryKeys(world).at(-1);
      landing.resolve();
      expect([(await change).kind, (await wait).kind]).toEqual(['fenced', 'retriable']);
      expect(heard).toContainEqual(
        expect.objectContaining({ before: { id: 'words', value: 'doomed' }, after: undefined }),
      );
      const said = await sayMany(await open('c', { snapshotEveryEntries: 3 }), 20);
      await world.sleep(1000);
      expect([words(a), words(b), words(await open('d'))]).toEqual([said, said, said]);
      expect(entryKeys(world).filter((key) => key.includes('/000001/'))).toEqual([closing]);
    },
  );

  inCluster('drops an entry that reached the bucket before its predecessor', async ({ world, etcd, open, restore }) => {
    const [a, b] = [await open('a'), await open('b')];
    world.bucket.intercept = ({ method, key, host }) =>
      method === 'create' && key.endsWith('03') && host !== 'operator' ? 'refused' : undefined;
    void say(a, 'first');
    await world.until(() => words(b).length === 1);
    void say(b, 'second');
    await world.until(() => entryKeys(world).at(-1).endsWith('04'));
    for (const { process } of [a, b]) process.crash();
    etcd.wipe();
    await restore();
    await say(await open('c'), 'after');
    expect(words(await open('d'))).toEqual(['after']);
  });

  inCluster('fences a broker that still talks to the old one', async ({ world, etcd, open, restore }) => {
    const a = await open('a');
    await incarnate(a);
    a.process.pause();
    const old = etcd.items;
    etcd.wipe();
    await restore();
    etcd.items = old;
    a.process.resume();
    expect((await failureOf(say(a, 'fork'))).kind).toBe('fenced');
    expect(entryKeys(world)).toHaveLength(4);
  });

  inCluster("is not made up for by an old backup of etcd's own", async ({ etcd, open, restore }) => {
    const a = await open('a');
    await say(a, 'old');
    const backup = new Map(etcd.items);
    await say(a, 'new');
    etcd.items = backup;
    expect(await failureOf(open('b'))).toEqual(refusal('outdated.*weir metadata restore'));
    await restore();
    expect(words(await open('b'))).toEqual(['old', 'new']);
  });

  inCluster(
    'can be restored again after a restore was cut short, or by two at once',
    async ({ world, etcd, open, restore }) => {
      await say(await open('a'), 'kept');
      etcd.wipe();
      etcd.intercept = ({ method }) => (method === 'swap' ? (world.machine('operator').powerCut(), 'lost') : undefined);
      void restore();
      await world.sleep(1000);
      etcd.intercept = undefined;
      expect(await failureOf(open('b'))).toEqual(refusal('weir metadata restore'));
      await Promise.allSettled([restore(), restore()]);
      await say(await open('b'), 'after');
      expect(words(await open('c'))).toEqual(['kept', 'after']);
    },
  );

  inCluster('is the only thing that restore accepts', async ({ world, open, restore }) => {
    expect(await failureOf(restore())).toEqual(refusal('holds no metadata'));
    await openOn(world.process);
    expect(await failureOf(restore())).toEqual(refusal('lone broker'));
    await open('a');
    expect(await failureOf(restore())).toEqual(refusal('working log'));
    expect(entryKeys(world)).toHaveLength(2);
  });
});
