import { describe, expect, test } from 'vitest';
import { crc32c } from '#runtime/crc32c';
import { WeirError } from '#runtime/errors';
import { deferred } from '#runtime/waiting';
import { World } from '../../simulation/world/world.ts';
import { failureOf, incarnate, openOn, say, sayMany, segmentRow, shardRow, words } from '../../support/metadata.ts';

function inWorld(name, body) {
  test(name, () => {
    const world = new World(1);
    return world.run(() => body(world, (options, host = 'a') => openOn(world.machine(host).start(), options)));
  });
}

/** Gives the next entry that is written this fate. */
function nextEntry(world, fate) {
  world.bucket.intercept = ({ method, key }) => {
    if (method !== 'create' || !key.startsWith('metadata/log/')) return undefined;
    world.bucket.intercept = undefined;
    return fate;
  };
}

describe('opening', () => {
  inWorld('founds one cluster when several start at once', async (_, open) => {
    const all = await Promise.all([open(), open(), open()]);
    expect(new Set(all.map(({ clusterId }) => clusterId)).size).toBe(1);
    expect((await open({ expectedClusterId: all[0].clusterId })).position).toEqual({ generation: 1, index: 1 });
  });

  inWorld(
    "refuses an empty bucket or another cluster's for a used data folder, and writes nothing",
    async (world, open) => {
      const refusal = (found) => ({
        kind: 'invalid',
        message: expect.stringMatching(`cluster mine.*${found}.*--bucket`),
      });
      expect(await failureOf(open({ expectedClusterId: 'mine' }))).toEqual(refusal('is empty'));
      expect(world.bucket.keys()).toEqual([]);
      const { clusterId } = await open();
      expect(await failureOf(open({ expectedClusterId: 'mine' }))).toEqual(refusal(clusterId));
      expect(world.bucket.keys()).toHaveLength(1);
    },
  );

  inWorld('waits out a short outage and says so, and gives up on a long one', async (world, open) => {
    world.bucket.down = true;
    expect((await failureOf(open())).message).toMatch(/^opening the metadata failed for 30 s: .*503$/);
    world.scheduler.after(5000, () => (world.bucket.down = false));
    await openOn(world.process);
    expect(world.process.logged).toMatchObject([{ level: 'warn', message: expect.stringContaining('trying again') }]);
  });
});

describe('a change', () => {
  inWorld('is decided again after a conflict, and keeps its place among its neighbours', async (_, open) => {
    const [a, b] = [await open(), await open()];
    await Promise.all([1, 2, 3, 4].flatMap((n) => [say(a, `a${n}`), say(b, `b${n}`)]));
    const all = words(await open());
    expect(all.filter((word) => word[0] === 'a')).toEqual(['a1', 'a2', 'a3', 'a4']);
    expect(all.filter((word) => word[0] === 'b')).toEqual(['b1', 'b2', 'b3', 'b4']);
  });

  inWorld('does not refuse, or do nothing, on the word of a stale replica', async (_, open) => {
    const [a, b] = [await open(), await open()];
    await say(a, 'one');
    expect(await b.change(() => words(b))).toEqual(['one']);
    await say(a, 'two');
    await b.change(() => expect(words(b)).toHaveLength(2));
    expect((await failureOf(b.change(() => JSON.parse('{')))).message).toMatch(/JSON/);
  });

  for (const fate of ['refused', 'lost', 'unanswered', 'late']) {
    inWorld(`lands once when its first try is ${fate}`, async (world, open) => {
      const metadata = await open();
      nextEntry(world, fate);
      await Promise.all([say(metadata, 'one'), say(metadata, 'two')]);
      await world.sleep(10_000);
      expect(words(await open())).toEqual(['one', 'two']);
    });
  }

  inWorld('that is given up says whether it may land, and stays before later ones', async (world, open) => {
    const metadata = await open();
    const giveUp = new AbortController();
    nextEntry(world, 'late');
    const outcomes = ['sent', 'queued'].map((word) => failureOf(say(metadata, word, giveUp)));
    const later = say(metadata, 'later');
    await world.sleep(100);
    giveUp.abort(new Error('too slow'));
    expect(await Promise.all(outcomes)).toMatchObject([{ kind: 'unknown-outcome' }, { kind: 'retriable' }]);
    await later;
    await world.sleep(10_000);
    expect(words(await open())).toEqual(['sent', 'later']);
  });

  inWorld('that is given up as retriable during an outage never lands', async (world, open) => {
    const metadata = await open();
    const giveUp = new AbortController();
    world.bucket.down = true;
    const outcome = failureOf(say(metadata, 'dropped', giveUp));
    await world.sleep(3000);
    giveUp.abort(new Error('too slow'));
    expect((await outcome).kind).toBe('retriable');
    world.bucket.down = false;
    await say(metadata, 'later');
    expect(words(metadata)).toEqual(['later']);
  });

  inWorld('is pushed back past the bound on waiting ones, and ended by close', async (world, open) => {
    const metadata = await open();
    world.bucket.down = true;
    const waiting = Array.from({ length: 10_000 }, () => failureOf(say(metadata, 'x')));
    expect((await failureOf(say(metadata, 'x'))).message).toMatch(/10000 metadata changes/);
    const reserved = failureOf(say(metadata, 'x', { lane: 'reserved' }));
    await metadata.close();
    expect((await reserved).message).toMatch(/stopping/);
    expect((await Promise.all(waiting)).at(-1).kind).toBe('retriable');
    expect((await failureOf(metadata.catchUp())).kind).toBe('retriable');
  });

  inWorld('from a fenced incarnation is refused, though its replica has not heard yet', async (_, open) => {
    const [a, b] = [await open(), await open()];
    const id = await incarnate(a);
    await b.catchUp();
    await b.change((draft) => draft.patch('incarnations', [id], { state: 'fenced' }));
    expect((await failureOf(say(a, 'late'))).kind).toBe('fenced');
    expect(words(await open())).toEqual([]);
  });
});

describe('snapshots', () => {
  const often = { snapshotEveryEntries: 5 };

  inWorld('keep the log short, and a new replica equal to the old, order included', async (world, open) => {
    const metadata = await open(often);
    await metadata.change((draft) => [9, 3, 5].forEach((id) => draft.put('shards', shardRow(id))));
    const said = await sayMany(metadata, 60);
    await world.sleep(1000);
    expect(world.bucket.keys('metadata/log/').length).toBeLessThan(20);
    expect(world.bucket.keys('metadata/snapshots/')).toHaveLength(2);
    const fresh = await open();
    expect(words(fresh)).toEqual(said);
    expect([...fresh.view.shards.all()].map(({ id }) => id)).toEqual([9, 3, 5]);
  });

  inWorld('come less often when they are large', async (world, open) => {
    const metadata = await open(often);
    await metadata.change((draft) => draft.put('segments', segmentRow('s', { ranges: Buffer.alloc(2 ** 20) })));
    await sayMany(metadata, 100);
    expect(world.bucket.keys('metadata/snapshots/')).toHaveLength(1);
    await sayMany(metadata, 60);
    expect(world.bucket.keys('metadata/snapshots/')).toHaveLength(2);
  });

  inWorld('rest for ten minutes after one that is refused', async (world) => {
    const process = world.machine('a').start();
    const create = process.store.create.bind(process.store);
    let tries = 0;
    process.store.create = async (key, ...rest) => {
      if (key.startsWith('metadata/snapshots/') && ++tries === 1) throw new WeirError('invalid', 'too large');
      return create(key, ...rest);
    };
    const metadata = await openOn(process, often);
    await sayMany(metadata, 60);
    await world.sleep(9 * 60_000);
    await say(metadata, 'early');
    await world.sleep(61_000);
    expect(tries).toBe(1);
    await say(metadata, 'late');
    await world.until(() => world.bucket.keys('metadata/snapshots/').length === 1);
  });

  inWorld('come early when entries are large', async (world, open) => {
    const metadata = await open();
    const row = segmentRow('s', { ranges: Buffer.alloc(2 ** 20) });
    for (let count = 0; count < 17; count++) await metadata.change((draft) => draft.put('segments', row));
    await world.until(() => world.bucket.keys('metadata/snapshots/').length === 1);
  });

  inWorld('a broker that wakes after its successor trimmed the log does not fork it', async (world, open) => {
    const sleeper = await open();
    const id = await incarnate(sleeper);
    const successor = await open(often);
    await successor.change((draft) => draft.patch('incarnations', [id], { state: 'fenced' }));
    const said = await sayMany(successor, 30);
    await world.sleep(1000);
    expect((await failureOf(say(sleeper, 'fork'))).kind).toBe('fenced');
    expect([words(sleeper), words(await open())]).toEqual([said, said]);
  });

  inWorld(
    "a reader does not believe a sleeper's entry below the floor, and hears of the difference",
    async (world, open) => {
      const writer = await open(often);
      await writer.change((draft) => [1, 2].forEach((id) => draft.put('shards', shardRow(id))));
      const [sleeper, reader] = [await open(), await open()];
      await writer.change((draft) => (draft.delete('shards', [2]), draft.put('segments', segmentRow('s'))));
      const said = await sayMany(writer, 30);
      await world.sleep(1000);
      await say(sleeper, 'woke');
      const untouched = reader.view.shards.get(1);
      const heard = [];
      reader.onChange((changes) => heard.push(changes.map(({ table, after }) => [table, after?.id])));
      await reader.catchUp();
      expect(words(reader)).toEqual([...said, 'woke']);
      expect(heard).toEqual([
        [
          ['settings', 'words'],
          ['shards', undefined],
          ['segments', 's'],
        ],
      ]);
      expect(reader.view.shards.get(1)).toBe(untouched);
    },
  );

  inWorld('an entry whose answer was lost is not repeated after the log was trimmed past it', async (world, open) => {
    const process = world.machine('b').start();
    const sleeper = await openOn(process);
    nextEntry(world, 'unanswered');
    const change = say(sleeper, 'once');
    await world.sleep(100);
    process.pause();
    const said = await sayMany(await open(often), 30);
    await world.sleep(1000);
    process.resume();
    await change;
    expect(words(await open())).toEqual(['once', ...said]);
  });

  inWorld('a write of the floor that lands late does not lower it', async (world, open) => {
    const landing = deferred();
    const writer = await open(often);
    world.bucket.intercept = ({ method, key }) => {
      if (method === 'get' || !key.startsWith('metadata/floor')) return undefined;
      world.bucket.intercept = undefined;
      return { landsAfter: landing.promise };
    };
    await sayMany(writer, 20);
    await world.sleep(2000);
    const sleeper = await open();
    await sayMany(writer, 30);
    await world.sleep(1000);
    landing.resolve();
    await say(sleeper, 'woke');
    expect(words(await open())).toEqual([...words(writer), 'woke']);
  });
});

describe('damage', () => {
  const damaged = (pattern) => ({ kind: 'corrupt', message: expect.stringMatching(pattern) });

  inWorld('to any byte of the last entry is reported, not taken for the end', async (world, open) => {
    await sayMany(await open(), 1);
    const key = world.bucket.keys().at(-1);
    for (let at = 0; at < world.bucket.objects.get(key).length; at++) {
      world.bucket.damage(key, at);
      expect(await failureOf(open())).toEqual(damaged(key));
      world.bucket.damage(key, at);
    }
  });

  inWorld('a missing entry is reported, also the first', async (world, open) => {
    await sayMany(await open(), 4);
    for (const key of [world.bucket.keys()[2], world.bucket.keys()[0]]) {
      world.bucket.objects.delete(key);
      expect(await failureOf(open())).toEqual(damaged(`${key}.*is missing`));
    }
  });

  inWorld('an unknown format version is refused', async (world, open) => {
    await open();
    const bytes = world.bucket.objects.get(world.bucket.keys()[0]);
    bytes.writeUInt16BE(2, 8);
    bytes.writeUInt32BE(crc32c(bytes, 8), 4);
    expect(await failureOf(open())).toEqual(damaged('version 2.*upgrade'));
  });

  inWorld('to one snapshot is reported and survived; to both, it stops the start', async (world, open) => {
    const said = await sayMany(await open({ snapshotEveryEntries: 5 }), 30);
    await world.sleep(1000);
    const [older, newer] = world.bucket.keys('metadata/snapshots/');
    world.bucket.damage(newer);
    expect(words(await openOn(world.process))).toEqual(said);
    expect(world.process.logged).toMatchObject([{ level: 'error' }]);
    world.bucket.damage(older);
    const keys = world.bucket.keys();
    expect(await failureOf(open())).toEqual(damaged('no readable metadata snapshot'));
    expect(world.bucket.keys()).toEqual(keys);
  });
});
