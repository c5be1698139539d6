import { expect, test } from 'vitest';
import type { Etcd, KeyRange } from '#metadata/etcd/types';

export interface EtcdRig {
  /** Two clients of one empty key space. */
  a: Etcd;
  b: Etcd;
  until(holds: () => unknown): Promise<void>;
}

const ALL: KeyRange = { from: 'k/', to: 'k0' };
const item = (key: string, text: string) => ({ key, value: Buffer.from(text) });
const keysOf = async (etcd: Etcd) => (await etcd.range(ALL)).items.map(({ key }) => key);
const create = (etcd: Etcd, ...keys: string[]) =>
  etcd.swap({ key: keys[0], expected: undefined, writes: keys.map((key) => item(key, key)) });

/** What Weir relies on in etcd. It runs on the real one, which shows that the simulated one is true to it. */
export function etcdContract(withRig: (body: (rig: EtcdRig) => Promise<void>) => Promise<void>) {
  const holds = (name: string, body: (rig: EtcdRig) => Promise<void>) => test(name, () => withRig(body));

  holds('a swap writes all or nothing, and only one of two wins', async ({ a, b }) => {
    expect(await a.swap({ key: 'k/head', expected: Buffer.from('0'), writes: [item('k/never', '')] })).toBe(false);
    expect([await create(a, 'k/head'), await create(b, 'k/head', 'k/never')]).toEqual([true, false]);
    const race = (etcd: Etcd, name: string) =>
      etcd.swap({
        key: 'k/head',
        expected: Buffer.from('k/head'),
        writes: [item('k/head', name), item(`k/${name}`, '')],
      });
    const [aWon, bWon] = await Promise.all([race(a, 'a'), race(b, 'b')]);
    expect(aWon).toBe(!bWon);
    expect(await keysOf(b)).toEqual([aWon ? 'k/a' : 'k/b', 'k/head']);
  });

  holds('a range is ordered, limited and exclusive at its end, and so is a deletion', async ({ a, b }) => {
    await create(a, 'k/c', 'k/a', 'k0');
    await create(a, 'k/b');
    const { items, revision } = await b.range({ ...ALL, limit: 2 });
    expect(items).toEqual([
      { ...item('k/a', 'k/a'), createRevision: revision - 1 },
      { ...item('k/b', 'k/b'), createRevision: revision },
    ]);
    await a.deleteRange({ from: 'k/', to: 'k/c' });
    expect(await keysOf(b)).toEqual(['k/c']);
  });

  holds('the largest entry fits, also several in one answer, and a larger request is invalid', async ({ a }) => {
    const value = Buffer.alloc(1.5 * 2 ** 20 - 16 * 1024, 0xfe);
    for (const key of ['k/1', 'k/2', 'k/3']) await a.swap({ key, expected: undefined, writes: [{ key, value }] });
    expect((await a.range(ALL)).items.map((stored) => stored.value.equals(value))).toEqual([true, true, true]);
    const writes = [{ key: 'k/4', value: Buffer.alloc(1.6 * 2 ** 20) }];
    await expect(a.swap({ key: 'k/4', expected: undefined, writes })).rejects.toMatchObject({ kind: 'invalid' });
  });

  holds('compacting keeps the keys, and takes any revision', async ({ a }) => {
    await create(a, 'k/kept');
    const { revision } = await a.range(ALL);
    for (const wanted of [revision, revision - 1, revision + 1000]) await a.compact(wanted);
    expect(await keysOf(a)).toEqual(['k/kept']);
  });

  holds('a watch reports its own keys in order, until it is stopped', async ({ a, b, until }) => {
    const watch = (heard: unknown[]) =>
      b.watch(ALL, {
        started: () => heard.push('started'),
        changed: (written, deleted) => heard.push(...written, ...deleted),
        ended: () => heard.push('ended'),
      });
    const [first, second] = [[], []];
    const stops = [watch(first), watch(second)];
    await until(() => first.length + second.length === 2);
    await create(a, 'k/1', 'other');
    await a.deleteRange(ALL);
    await until(() => first.length === 3);
    stops[0]();
    await create(a, 'k/2');
    await until(() => second.length === 4);
    stops[1]();
    expect(first).toEqual(['started', item('k/1', 'k/1'), 'k/1']);
  });

  holds(
    'a key lives as long as its lease is kept, and goes when it is revoked or left alone',
    async ({ a, b, until }) => {
      const [kept, left] = [await a.grantLease(2000), await a.grantLease(2000)];
      expect([await a.putLeased(item('k/kept', ''), kept), await a.putLeased(item('k/left', ''), left)]).toEqual([
        true,
        true,
      ]);
      await until(async () => (await a.keepAlive(kept)) && (await keysOf(b)).length < 2);
      expect(await keysOf(b)).toEqual(['k/kept']);
      expect([await a.keepAlive(left), await a.putLeased(item('k/left', ''), left)]).toEqual([false, false]);
      await a.revokeLease(left);
      await a.revokeLease(kept);
      expect(await keysOf(b)).toEqual([]);
    },
  );

  holds('a call whose signal has aborted writes nothing', async ({ a }) => {
    const swap = a.swap(
      { key: 'k/1', expected: undefined, writes: [item('k/1', '')] },
      { signal: AbortSignal.abort() },
    );
    await expect(swap).rejects.toMatchObject({ kind: 'retriable' });
    expect(await keysOf(a)).toEqual([]);
  });
}
