import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BufferPool } from '#runtime/buffer-pool';
import { KiB, MiB } from '#runtime/sizes';

test('a buffer that was given back serves the next loan of its size', () => {
  fc.assert(
    fc.property(fc.integer({ min: 16 * KiB, max: 16 * MiB }), (sizeBytes) => {
      const pool = new BufferPool();
      const first = pool.take(sizeBytes);
      expect(first.length).toBe(sizeBytes);
      pool.giveBack(first);
      expect(pool.take(sizeBytes).buffer === first.buffer).toBe(true);
    }),
    { seed: 1, examples: [[16 * KiB], [MiB], [MiB + 1], [16 * MiB]] },
  );
});

test('a view, a stranger and a second giving back do not make two loans share memory', () => {
  const pool = new BufferPool();
  const loan = pool.take(MiB);
  expect([pool.giveBack(loan.subarray(0)), pool.giveBack(Buffer.alloc(MiB))]).toEqual([false, false]);
  pool.giveBack(loan);
  const next = pool.take(MiB);
  expect(pool.giveBack(loan)).toBe(false);
  expect(pool.take(MiB).buffer === next.buffer).toBe(false);
});

test('it keeps at most 80 MiB', () => {
  const pool = new BufferPool();
  const loans = Array.from({ length: 140 }, () => pool.take(MiB));
  const memory = new Set(loans.map((loan) => loan.buffer));
  for (const loan of loans) pool.giveBack(loan);
  expect(loans.filter(() => memory.has(pool.take(MiB).buffer)).length).toBe(80);
});
