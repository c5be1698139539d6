import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { describe, expect, onTestFinished, test } from 'vitest';
import { decodeEnvelope, EnvelopeBuilder } from '#metadata/log/envelope';
import { replay } from '#metadata/replica/effects';
import { Replica } from '#metadata/replica/replica';
import { World } from '../../simulation/world/world.ts';
import { failureOf, openOn, say, sayMany, segmentRow, shardRow, words } from '../../support/metadata.ts';

function inWorld(name, body) {
  test(name, () => {
    const world = new World(1);
    return world.run(() => body(world, (options) => openOn(world.machine('a').start(), options)));
  });
}

const topic = (id, name, configs = {}) => ({ id, name, shardIds: [1], configs, createdAtMs: 5 });

describe('the tables', () => {
  inWorld('show puts, patches and deletes, and report each entry as its net change', async (_, open) => {
    const metadata = await open();
    await metadata.change((draft) => [1, 2].forEach((id) => draft.put('shards', shardRow(id))));
    const heard = [];
    metadata.onChange((changes) => heard.push(changes));
    await metadata.change((draft) => {
      draft.patch('shards', [1], { owner: 7 });
      draft.patch('shards', [1], { exposed: true });
      draft.put('shards', shardRow(3));
      draft.delete('shards', [2, 3, 4]);
    });
    const patched = shardRow(1, { owner: 7, exposed: true });
    expect([...metadata.view.shards.all()]).toEqual([patched]);
    expect(metadata.view.shards.size).toBe(1);
    expect(heard).toMatchObject([
      [
        { table: 'shards', before: shardRow(1), after: patched },
        { table: 'shards', before: shardRow(2), after: undefined },
      ],
    ]);
  });

  inWorld('find a topic by name when one entry replaces it with a namesake', async (_, open) => {
    const metadata = await open();
    await metadata.change((draft) => draft.put('topics', topic('old', 'orders')));
    await metadata.change((draft) => {
      draft.put('topics', topic('new', 'orders'));
      draft.delete('topics', ['old']);
    });
    expect(metadata.view.topicByName('orders').id).toBe('new');
    await metadata.change((draft) => draft.delete('topics', ['new']));
    expect(metadata.view.topicByName('orders')).toBeUndefined();
  });

  inWorld("keep users' text and binary fields as they are, through a snapshot", async (world, open) => {
    const metadata = await open({ snapshotEveryEntries: 1 });
    const odd = topic(
      '__proto__',
      "'); DROP TABLE topics; --\0\ud800",
      JSON.parse('{"__proto__":"x","type":"Buffer"}'),
    );
    const segment = segmentRow('s', { ranges: Buffer.from([0, 255, 1]) });
    await metadata.change((draft) => (draft.put('topics', odd), draft.put('segments', segment)));
    await world.until(() => world.bucket.keys('metadata/snapshots/').length > 0);
    const { view } = await open();
    expect(JSON.stringify(view.topicByName(odd.name))).toBe(JSON.stringify(odd));
    expect(view.segments.get('s')).toEqual(segment);
  });

  inWorld('find the segments of a range of streams, across pages and after an abandoned scan', async (_, open) => {
    const metadata = await open();
    const rows = Array.from({ length: 600 }, (_, at) =>
      segmentRow(`s${1000 + at}`, { firstStreamId: at, lastStreamId: at + 9 }),
    );
    await metadata.change((draft) => rows.forEach((row) => draft.put('segments', row)));
    metadata.view.segments.all()[Symbol.iterator]().next();
    await metadata.change((draft) => draft.delete('segments', ['s1000']));
    expect([...metadata.view.segmentsOfStreams(100, 400)]).toEqual(rows.slice(91, 401));
    expect(metadata.view.segments.size).toBe(599);
  });

  inWorld('never give a number twice', async (_, open) => {
    const first = await open();
    expect(
      await first.change((draft) => [draft.allocate('x', 3), draft.allocate('x', 1), draft.allocate('y', 1)]),
    ).toEqual([1, 4, 1]);
    expect(await (await open()).change((draft) => draft.allocate('x', 1))).toBe(5);
  });

  inWorld('take 10,000 shards in one entry', async (_, open) => {
    await (
      await open()
    ).change((draft) => {
      for (let id = 1; id <= 10_000; id++) draft.put('shards', shardRow(id));
    });
    const { view } = await open();
    expect([view.shards.size, view.shards.get(10_000)]).toEqual([10_000, shardRow(10_000)]);
  });

  inWorld('keep a change that is too large, or does not fit the schema, out of the log', async (world, open) => {
    const metadata = await open();
    const large = segmentRow('s', { ranges: Buffer.alloc(1.5 * 2 ** 20) });
    expect(await failureOf(metadata.change((draft) => draft.put('segments', large)))).toMatchObject({
      kind: 'invalid',
    });
    for (const fields of [{ owner: NaN }, { epoch: undefined }, { extra: 1 }, { exposed: 1 }]) {
      expect((await failureOf(metadata.change((draft) => draft.put('shards', shardRow(1, fields))))).kind).toBe('bug');
    }
    expect(world.bucket.keys()).toHaveLength(1);
  });
});

describe('the replica file', () => {
  function scratchFile() {
    const folder = mkdtempSync(join(tmpdir(), 'weir-replica-'));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    return join(folder, 'replica.sqlite');
  }

  inWorld('holds real tables, and is rebuilt whatever it held', async (_, open) => {
    const replicaPath = scratchFile();
    const first = await open({ replicaPath });
    await first.change((draft) => draft.put('shards', shardRow(4, { logStart: 2 ** 40 })));
    await say(first, 'kept');
    await first.close();
    const database = new Sqlite(replicaPath);
    expect(database.prepare('SELECT id, log_start FROM shards').all()).toEqual([{ id: 4, log_start: 2 ** 40 }]);
    database.close();
    writeFileSync(replicaPath, 'torn by a power cut');
    const second = await open({ replicaPath });
    expect(words(second)).toEqual(['kept']);
    await second.close();
  });

  inWorld('is refused when only a newer release may open it', async (_, open) => {
    const replicaPath = scratchFile();
    const metadata = await open({ replicaPath });
    await sayMany(metadata, 1);
    await metadata.close();
    new Sqlite(replicaPath).exec("INSERT INTO migrations VALUES (999, '9.0.0')").close();
    expect(await failureOf(open({ replicaPath }))).toEqual({
      kind: 'invalid',
      message: expect.stringContaining('9.0.0 or newer'),
    });
  });
});

test('a dump comes in small effects, and shows the tables as they were although entries are applied meanwhile', async () => {
  const replica = new Replica(':memory:');
  onTestFinished(() => replica.close());
  const key = (at) => `${at}`.padStart(5, '0');
  const segments = Array.from({ length: 3000 }, (_, at) => segmentRow(key(2 * at)));
  const shards = Array.from({ length: 1000 }, (_, at) => shardRow(1000 - at));
  replica.apply([
    { op: 'put', table: 'segments', rows: segments },
    { op: 'put', table: 'shards', rows: shards },
  ]);
  const builder = new EnvelopeBuilder('snapshot', { any: 'header' });
  await replica.dump(async (effects) => {
    let step = 0;
    for (const effect of effects) {
      expect(effect.rows.length).toBeLessThanOrEqual(256);
      builder.add(effect);
      // Some of these rows have been read by now, and some have not.
      const places = [++step, 1500 + step, 3000 - step];
      replica.apply([
        { op: 'delete', table: 'segments', ids: places.map((at) => key(2 * at)) },
        { op: 'put', table: 'segments', rows: places.map((at) => segmentRow(key(2 * at + 1))) },
        { op: 'patch', table: 'segments', ids: [key(5000)], fields: { level: step } },
        { op: 'delete', table: 'shards', ids: [step] },
      ]);
    }
  });
  const { header, effects } = decodeEnvelope('snapshot', builder.finish(), 'the snapshot');
  const rowsOf = replay([effects]);
  expect(header).toEqual({ any: 'header' });
  expect([...rowsOf('shards').values()]).toEqual(shards);
  expect([...rowsOf('segments').values()].sort((a, b) => a.id.localeCompare(b.id))).toEqual(segments);
});

test('a snapshot that would be too long to read is not made', () => {
  const builder = new EnvelopeBuilder('snapshot', {}, 1000);
  const add = () => builder.add({ op: 'put', table: 'settings', rows: [{ id: 'a', value: 'x'.repeat(600) }] });
  add();
  expect(add).toThrow('could not be read back');
});
