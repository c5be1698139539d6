import { expect, it } from 'vitest';
import type { ObjectStore } from '#objectstore/store';
import { alignedBuffer } from '#runtime/aligned';
import { MiB } from '#runtime/sizes';
import { SeededRandom } from '../simulation/world/random.ts';

export interface StoreUnderTest {
  store: ObjectStore;
  /** Reads an object by some other way than the store. */
  inspect(key: string): Promise<Buffer>;
}

export async function keysOf(store: ObjectStore, prefix = ''): Promise<string[]> {
  const keys: string[] = [];
  for await (const { key } of store.list(prefix)) keys.push(key);
  return keys;
}

const text = (value: string) => Buffer.from(value);

/** What every ObjectStore does. `onEmptyStore` runs a test on a store of its own. */
export function storeContract(
  onEmptyStore: (test: (subject: StoreUnderTest) => Promise<void>) => Promise<void>,
  { manyKeys }: { manyKeys: number },
): void {
  const test = (name: string, body: (subject: StoreUnderTest) => Promise<void>) => it(name, () => onEmptyStore(body));

  test('stores parts as one object, and replaces it', async ({ store, inspect }) => {
    await store.put('a/b/c', [text('one'), text(''), text(' two')]);
    expect(await inspect('a/b/c')).toEqual(text('one two'));
    await store.put('a/b/c', [text('3')], { lane: 'cold' });
    expect(await store.get('a/b/c')).toEqual(text('3'));
  });

  test('tells an empty object from a missing one', async ({ store }) => {
    await store.put('empty', []);
    expect(await store.get('empty')).toEqual(text(''));
    expect(await store.get('no/such/key')).toBeUndefined();
    expect(await store.read('no/such/key', 0, Buffer.alloc(1))).toBe(false);
  });

  test('stores large parts, page-aligned or not', async ({ store, inspect }) => {
    const unaligned = new SeededRandom(1).bytes(MiB + 777);
    const aligned = alignedBuffer(unaligned.length).fill(unaligned);
    for (const [key, data] of Object.entries({ aligned, unaligned, shifted: aligned.subarray(5) })) {
      await store.put(key, [data, text('trailer')]);
      expect((await inspect(key)).equals(Buffer.concat([data, text('trailer')]))).toBe(true);
    }
    const target = Buffer.alloc(MiB);
    await store.read('aligned', 333, target, { lane: 'cold' });
    expect(target.equals(unaligned.subarray(333, 333 + MiB))).toBe(true);
  });

  test('lets exactly one of several creators win', async ({ store, inspect }) => {
    const outcomes = await Promise.all([0, 1, 2, 3, 4, 5].map((writer) => store.create('log/1', text(`${writer}`))));
    expect(outcomes.filter((outcome) => outcome === 'created')).toHaveLength(1);
    expect(await store.create('log/1', text('late'))).toBe('exists');
    expect(await inspect('log/1')).toEqual(text(`${outcomes.indexOf('created')}`));
  });

  test('reads a range, and calls an object that is too short corrupt', async ({ store }) => {
    await store.put('digits', [text('0123456789')]);
    const target = Buffer.alloc(4);
    expect(await store.read('digits', 6, target)).toBe(true);
    expect(target).toEqual(text('6789'));
    for (const position of [7, 10, 99]) {
      await expect(store.read('digits', position, target)).rejects.toMatchObject({ kind: 'corrupt' });
    }
  });

  test('lists by prefix in key order, with sizes', async ({ store }) => {
    for (const key of ['b', 'a/2', 'a-1', 'a/10', 'a/1x/deep', 'a0']) await store.put(key, [text(key)]);
    expect(await keysOf(store)).toEqual(['a-1', 'a/10', 'a/1x/deep', 'a/2', 'a0', 'b']);
    expect(await keysOf(store, 'a/1')).toEqual(['a/10', 'a/1x/deep']);
    expect(await keysOf(store, 'nothing/')).toEqual([]);
    for await (const { key, sizeBytes } of store.list('a')) expect(sizeBytes).toBe(key.length);
  });

  test('lists and deletes many objects, and ignores missing ones', async ({ store }) => {
    const keys = Array.from({ length: manyKeys }, (_, at) => `many/${String(at).padStart(5, '0')}`);
    for (let at = 0; at < keys.length; at += 20) {
      await Promise.all(keys.slice(at, at + 20).map((key) => store.put(key, [text('x')])));
    }
    expect(await keysOf(store, 'many/')).toEqual(keys);
    await store.delete([...keys.slice(1), 'never/there']);
    await store.delete(['never/there']);
    await store.delete([]);
    expect(await keysOf(store)).toEqual(keys.slice(0, 1));
  });

  test('writes nothing once the signal has aborted', async ({ store }) => {
    const signal = AbortSignal.abort();
    await expect(store.put('a', [text('x')], { signal })).rejects.toMatchObject({ kind: 'retriable' });
    await expect(store.create('a', text('x'), { signal })).rejects.toMatchObject({ kind: 'retriable' });
    expect(await keysOf(store)).toEqual([]);
  });
}
