import fc from 'fast-check';
import { expect, it } from 'vitest';
import { crc32c, joinCrc32c } from '#runtime/crc32c';

it('joins two checksums into that of both runs of bytes', () => {
  const joined = (a, b) => joinCrc32c(crc32c(a), crc32c(b), b.length);
  expect(joined(Buffer.from('1234'), Buffer.from('56789'))).toBe(0xe3069283);
  const bytes = fc
    .tuple(fc.oneof(fc.nat(300), fc.nat(3_000_000)), fc.uint8Array({ minLength: 1 }))
    .map(([sizeBytes, pattern]) => Buffer.alloc(sizeBytes, pattern));
  fc.assert(
    fc.property(bytes, bytes, (a, b) => joined(a, b) === crc32c(Buffer.concat([a, b]))),
    { seed: 1, numRuns: 60 },
  );
});
