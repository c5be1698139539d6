import { expect, test } from 'vitest';
import { kindOf } from '#runtime/errors';
import { etcdWorld, openOn, say, words } from '../support/metadata.ts';

const SEEDS = Number(process.env.METADATA_SEEDS ?? 15);
const STORM_MS = 40_000;
const HOSTS = ['a', 'b', 'c'];

/** Three writers add numbered words to one list through every kind of fault. The list at the end is the judge. */
async function storm(seed, driver) {
  const { world, etcd, start, open, restore } = etcdWorld(seed);
  const { random, bucket } = world;
  const options = { snapshotEveryEntries: random.pick([2, 7, 50]), timeoutMs: 3_600_000 };
  const [acknowledged, refused, settledViews] = [[], [], []];
  const processes = new Map();
  let isCalm = false;
  let count = 0;

  async function write(metadata, process) {
    while (!isCalm) {
      const giveUp = new AbortController();
      if (random.chance(0.3))
        process.runtime.clock.after(random.integer(0, 300), () => giveUp.abort(new Error('slow')));
      const word = `${process.name}:${++count}`;
      await say(metadata, word, giveUp).then(
        () => acknowledged.push(word),
        (error) => {
          expect(['retriable', 'unknown-outcome']).toContain(kindOf(error));
          if (kindOf(error) === 'retriable') refused.push(word);
        },
      );
      const seen = words(metadata);
      if (
        await metadata.whenSettled().then(
          () => true,
          () => false,
        )
      )
        settledViews.push(seen);
      await new Promise((resolve) => process.runtime.clock.after(random.integer(0, 400), resolve));
    }
  }

  async function live(host) {
    for (;;) {
      const { process, etcd } = start(host);
      processes.set(host, process);
      const opening = openOn(process, driver === 'etcd' ? { ...options, etcd } : options);
      const life = opening.then(
        (metadata) => Promise.all([write(metadata, process), write(metadata, process)]).then(() => metadata),
        (error) => void expect(error.message).toContain('weir metadata restore'),
      );
      const metadata = await process.unlessEnded(life);
      if (metadata) return metadata;
      await world.sleep(200);
    }
  }

  async function during(begin, end) {
    begin();
    await world.sleep(random.integer(100, 6000));
    await end();
  }

  const faults = [
    (host) => processes.get(host).crash(),
    (_, process) =>
      during(
        () => process.pause(),
        () => process.resume(),
      ),
    (host) =>
      during(
        () => bucket.unreachableFrom.add(host),
        () => bucket.unreachableFrom.delete(host),
      ),
    (host) =>
      during(
        () => etcd.unreachableFrom.add(host),
        () => etcd.unreachableFrom.delete(host),
      ),
    () =>
      during(
        () => (bucket.down = true),
        () => (bucket.down = false),
      ),
    () =>
      during(
        () => (etcd.down = true),
        () => (etcd.down = false),
      ),
    () =>
      during(
        () => (etcd.watchLagMs = [100, 3000]),
        () => (etcd.watchLagMs = [1, 10]),
      ),
    () => etcd.hangWatches(),
    () => driver === 'etcd' && during(() => etcd.wipe(), mend),
  ];
  const mend = () => restore().catch((error) => expect(error.message).toMatch(/nothing to restore|failed for 30 s/));

  await world.run(
    async () => {
      bucket.faultChance = random.pick([0, 0.01, 0.05]);
      etcd.faultChance = random.pick([0, 0.02, 0.1]);
      const lives = HOSTS.map(live);
      const injected = [];
      while (world.elapsedMs < STORM_MS) {
        await world.sleep(random.integer(0, 3000));
        const host = random.pick(HOSTS);
        injected.push(random.pick(faults)(host, processes.get(host)));
      }
      await Promise.all(injected);
      bucket.faultChance = etcd.faultChance = 0;
      if (driver === 'etcd') await mend();
      isCalm = true;
      const replicas = await Promise.all(lives);
      await Promise.all(replicas.map((metadata, at) => say(metadata, `end:${at}`)));
      await world.sleep(10_000);

      const log = words(await (driver === 'etcd' ? open('judge') : openOn(world.process)));
      const landed = new Set(log);
      expect(landed.size).toBe(log.length);
      expect(acknowledged.filter((word) => !landed.has(word))).toEqual([]);
      expect(refused.filter((word) => landed.has(word))).toEqual([]);
      for (const [name, own] of Object.entries(groupByWriter(log))) {
        if (name !== 'end') expect(own).toEqual(own.toSorted((left, right) => left - right));
      }
      expect(settledViews.filter((seen) => seen.some((word, at) => word !== log[at]))).toEqual([]);
      for (const metadata of replicas) {
        await metadata.catchUp();
        expect(words(metadata)).toEqual(log);
      }
      expect([...processes.values()].flatMap(({ logged }) => logged.filter(({ level }) => level === 'error'))).toEqual(
        [],
      );
    },
    { limitMs: 600_000 },
  );
  return { acknowledgedCount: acknowledged.length, fingerprint: world.scheduler.fingerprint };
}

function groupByWriter(log) {
  const groups = {};
  for (const [name, number] of log.map((word) => word.split(':'))) (groups[name] ??= []).push(Number(number));
  return groups;
}

for (const driver of ['bucket', 'etcd']) {
  test(`the ${driver} log keeps one history, with each acknowledged change once and in order`, async () => {
    let acknowledgedCount = 0;
    for (let seed = 1; seed <= SEEDS; seed++) {
      const run = await storm(seed, driver).catch((cause) =>
        Promise.reject(new Error(`seed ${seed} failed`, { cause })),
      );
      acknowledgedCount += run.acknowledgedCount;
    }
    expect(acknowledgedCount).toBeGreaterThan(SEEDS * 20);
  });

  test(`the ${driver} log gives one run for one seed`, async () => {
    expect(await storm(1, driver)).toEqual(await storm(1, driver));
  });
}
