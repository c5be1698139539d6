import { type DescField, type DescMessage, ScalarType, create, equals, fromBinary, toBinary } from '@bufbuild/protobuf';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { PublishRequestSchema, PublishResponseSchema } from '#proto/generated/weir/v1/publish_pb';
import { decoderOf, encoderOf } from '#proto/wire';
import { SERVICES } from '../../support/grpc.ts';

const SCHEMAS = SERVICES.flatMap(({ methods }) => methods.flatMap(({ input, output }) => [input, output]));

const SCALARS = {
  [ScalarType.INT32]: fc.integer(),
  [ScalarType.UINT32]: fc.integer({ min: 0, max: 2 ** 32 - 1 }),
  [ScalarType.INT64]: fc.oneof(fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), fc.bigInt(0n, 2n ** 53n), fc.bigInt(0n, 300n)),
  [ScalarType.BOOL]: fc.boolean(),
  [ScalarType.DOUBLE]: fc.double({ noNaN: true }).filter((value) => !Object.is(value, -0)),
  [ScalarType.STRING]: fc.oneof(fc.string({ maxLength: 200, size: 'max' }), fc.string({ unit: 'grapheme' })),
  [ScalarType.BYTES]: fc.uint8Array({ maxLength: 200, size: 'max' }),
};

function anyValue(field: DescField) {
  const one = field.message ? anyMessage(field.message) : field.enum ? fc.nat(2) : SCALARS[field.scalar];
  if (field.fieldKind === 'map') return fc.dictionary(fc.constantFrom('a', 'é', ''), one);
  return field.fieldKind === 'list' ? fc.array(one, { maxLength: 3 }) : one;
}

function anyMessage(schema: DescMessage) {
  const choice = (field) => fc.record({ case: fc.constant(field.localName), value: anyValue(field) });
  const members = schema.members.map((member) => [
    member.localName,
    member.kind === 'oneof' ? fc.oneof(...member.fields.map(choice)) : anyValue(member),
  ]);
  return fc.record(Object.fromEntries(members), { requiredKeys: [], noNullPrototype: true });
}

describe('the compiled codec', () => {
  test('writes and reads every message of the API as @bufbuild/protobuf does', () => {
    for (const schema of SCHEMAS) {
      const agrees = fc.property(anyMessage(schema), (init) => {
        const theirs = Buffer.from(toBinary(schema, create(schema, init)));
        expect(encoderOf(schema)(init).toString('hex')).toBe(theirs.toString('hex'));
        expect(equals(schema, decoderOf(schema)(theirs), fromBinary(schema, theirs))).toBe(true);
      });
      fc.assert(agrees, { seed: 1, numRuns: 12 });
    }
  });

  test('merges messages that are sent end to end, and takes lists packed or not', () => {
    const schema = PublishRequestSchema;
    const parts = [
      { producer: { id: 7 }, records: [{}] },
      { producer: { partitionCount: 3 }, records: [{}] },
    ];
    const merged = decoderOf(schema)(Buffer.concat(parts.map((part) => encoderOf(schema)(part))));
    expect(merged).toMatchObject({ producer: { id: 7n, partitionCount: 3 }, records: { length: 2 } });
    expect(decoderOf(PublishResponseSchema)(Buffer.from('08010a020203', 'hex')).partitions).toEqual([1, 2, 3]);
  });

  test('steps over fields that it does not know', () => {
    const unknown = Buffer.from(
      'f80101 f9010102030405060708 fa01026162 fd0101020304 0a0174'.replaceAll(' ', ''),
      'hex',
    );
    expect(decoderOf(PublishRequestSchema)(unknown).topic).toBe('t');
  });

  test('accepts no damaged message that the library refuses, and reads the rest alike', () => {
    const schema = PublishRequestSchema;
    const damaged = fc.tuple(anyMessage(schema), fc.nat()).map(([init, cut]) => {
      const whole = encoderOf(schema)(init);
      return whole.subarray(0, cut % (whole.length + 1));
    });
    const attempt = (decode) => {
      try {
        return toBinary(schema, decode());
      } catch {
        return 'refused';
      }
    };
    const agrees = fc.property(damaged, (bytes) => {
      expect(attempt(() => decoderOf(schema)(bytes))).toEqual(attempt(() => fromBinary(schema, bytes)));
    });
    fc.assert(agrees, { seed: 1, numRuns: 200 });
    expect(() => decoderOf(schema)(Buffer.from('0a01ff', 'hex'))).toThrow('not UTF-8');
  });

  test('stops at the limit on items', () => {
    const bytes = encoderOf(PublishRequestSchema)({ records: [{ headers: [{}, {}] }, {}] });
    expect(decoderOf(PublishRequestSchema, { maxItems: 4 })(bytes).records).toHaveLength(2);
    expect(() => decoderOf(PublishRequestSchema, { maxItems: 3 })(bytes)).toThrow('more than 3 items');
  });

  test('refuses a value of the wrong type, so that no unwritten memory is sent', () => {
    expect(() => encoderOf(PublishRequestSchema)({ records: [{ value: 'text' }] })).toThrow('needs a Uint8Array');
    expect(() => encoderOf(PublishRequestSchema)({ topic: 7 })).toThrow(TypeError);
  });
});
