import { Ajv } from 'ajv';
import avsc from 'avsc';
import fc from 'fast-check';
import protobufjs from 'protobufjs';
import { describe, expect, test } from 'vitest';
import { compile as compileAvro } from '#broker/schemas/formats/avro';
import { compile as compileJson } from '#broker/schemas/formats/json';
import { compile as compileProtobuf } from '#broker/schemas/formats/protobuf';
import { avroRecord as record } from '../../support/registry.ts';

const textOf = (schema) => (typeof schema === 'string' ? schema : JSON.stringify(schema));
const using =
  (compile) =>
  (schema, references = {}) =>
    compile({
      text: textOf(schema),
      dependencies: Object.entries(references).map(([name, each]) => ({ name, text: textOf(each) })),
    });
const [avro, json, protobuf] = [compileAvro, compileJson, compileProtobuf].map(using);
const codes = (reader, writer) => reader.causesAgainst(writer).map((cause) => cause.split(':')[0]);

describe('Avro', () => {
  const suit = (symbols, more = {}) => ({ type: 'enum', name: 'Suit', symbols, ...more });
  const list = (more) => record({ next: ['null', 'Order'], ...more });

  test.each([
    [record({ a: 'int', b: { type: 'string', default: '' } }), record({ a: 'int' }), []],
    [record({ a: 'int', b: 'string' }), record({ a: 'int' }), ['READER_FIELD_MISSING_DEFAULT_VALUE']],
    [record({ b: { type: 'long', aliases: ['a'] } }), record({ a: 'int' }), []],
    [record({ a: 'int' }), record({ a: 'long' }), ['TYPE_MISMATCH']],
    [record({ a: ['null', 'double'] }), record({ a: 'long' }), []],
    [record({ a: ['null', 'int'] }), record({ a: ['null', 'int', 'string'] }), ['MISSING_UNION_BRANCH']],
    [record({}, 'a.Order'), record({}, 'b.Order'), []],
    [record({}, 'Sale'), record({}), ['NAME_MISMATCH']],
    [suit(['A']), suit(['A', 'B']), ['MISSING_ENUM_SYMBOLS']],
    [suit(['A'], { default: 'A' }), suit(['A', 'B']), []],
    [{ type: 'fixed', name: 'F', size: 1 }, { type: 'fixed', name: 'F', size: 2 }, ['FIXED_SIZE_MISMATCH']],
    [list({ a: 'int' }), list({}), ['READER_FIELD_MISSING_DEFAULT_VALUE']],
    [record({ a: { type: ['string', 'null'], default: null } }), record({}), []],
  ])('%j reading %j', (reader, writer, expected) => expect(codes(avro(reader), avro(writer))).toEqual(expected));

  test('takes and shows whatever avsc writes, and refuses it cut short or lengthened', () => {
    const schema = record({
      scalars: record({ a: 'boolean', b: 'int', c: 'long', d: 'double', e: 'bytes', f: 'string' }, 'Scalars'),
      more: { type: 'map', values: { type: 'array', items: ['null', suit(['A', 'B']), 'Scalars'] } },
    });
    const [ours, judge] = [avro(schema), avsc.Type.forSchema(schema, { wrapUnions: true })];
    for (let round = 0; round < 20; round++) {
      const value = judge.random();
      const bytes = judge.toBuffer(value);
      ours.check(bytes);
      expect(ours.decode(bytes)).toBe(judge.toString(value));
      expect(() => ours.check(bytes.subarray(0, -1))).toThrow('cut short');
      expect(() => ours.check(Buffer.concat([bytes, Buffer.of(0)]))).toThrow('1 bytes follow');
    }
  });

  test('keeps all 64 bits of a long, and believes no count', () => {
    const largest = Buffer.from('feffffffffffffffff01', 'hex');
    avro('"long"').check(largest);
    expect(avro({ type: 'long', logicalType: 'timestamp-nanos' }).decode(largest)).toBe('"9223372036854775807"');
    expect(() => avro(record({ a: { type: 'array', items: 'null' } })).check(largest)).toThrow('the field a claims');
  });

  test('refuses names that are not names', () => {
    for (const schema of [record({ 'a;b': 'int' }), record({}, 'A(){}'), record({ a: 'constructor' })]) {
      expect(() => avro(schema)).toThrow(/name/);
    }
  });
});

describe('JSON Schema', () => {
  const open = (properties, more = {}) => ({ type: 'object', properties, ...more });
  const closed = (properties, more = {}) => open(properties, { additionalProperties: false, ...more });
  const [string, integer] = [{ type: 'string' }, { type: 'integer' }];
  const allBut = (n) => ({ not: { $ref: '#/definitions/n' }, definitions: { n } });
  const tree = (value) => ({ $ref: '#/definitions/n', definitions: { n: closed({ value, next: { $ref: '#' } }) } });

  test.each([
    [closed({ a: string, b: string }), closed({ a: string }), []],
    [open({ a: string, b: string }), open({ a: string }), ['PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL']],
    [open({}), open({ a: string }), []],
    [closed({}), closed({ a: string }), ['PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL']],
    [open({ a: string }, { required: ['a'] }), open({ a: string }), ['REQUIRED_ATTRIBUTE_ADDED']],
    [{ type: 'number' }, integer, []],
    [integer, { type: 'number' }, ['TYPE_CHANGED']],
    [{ ...string, maxLength: 3 }, { ...string, maxLength: 4 }, ['MAX_LENGTH_NARROWED']],
    [{ enum: ['a', 'b'] }, { const: 'a' }, []],
    [{ oneOf: [string, integer] }, { type: ['integer', 'string'] }, []],
    [{ oneOf: [string] }, { oneOf: [string, integer] }, ['COMBINED_TYPE_SUBSCHEMAS_CHANGED']],
    [tree({ type: 'number' }), tree(integer), []],
    [allBut(string), allBut(string), []],
    [allBut(string), allBut(integer), ['NOT_NARROWED']],
    [tree(string), tree(integer), ['TYPE_CHANGED']],
  ])('%j reading %j', (reader, writer, expected) => expect(codes(json(reader), json(writer))).toEqual(expected));

  test('a schema reads itself, and one called compatible takes every sample that the other does', () => {
    const leaves = [
      {},
      string,
      integer,
      { type: ['number', 'null'] },
      { minimum: 1 },
      { maxLength: 1 },
      { enum: [1, 'ab'] },
    ];
    const { schema } = fc.letrec((tie) => ({
      schema: fc.oneof(
        { maxDepth: 2 },
        fc.constantFrom(...leaves),
        fc.record({ items: tie('schema') }),
        fc.record({ anyOf: fc.tuple(tie('schema'), tie('schema')) }),
        fc.record({ allOf: fc.tuple(tie('schema'), tie('schema')) }),
        fc.record(
          {
            properties: fc.record({ a: tie('schema') }),
            required: fc.constant(['a']),
            additionalProperties: fc.boolean(),
          },
          { requiredKeys: [] },
        ),
      ),
    }));
    const scalars = [null, true, 0, 1, 1.5, 'a', 'ab', [], {}];
    const samples = [scalars, scalars.map((a) => [a]), scalars.map((a) => ({ a })), scalars.map((b) => ({ b }))].flat();
    const judge = new Ajv({ strict: false });
    const all = fc.sample(schema, { seed: 1, numRuns: 40 }).map((each) => {
      const ours = json(each);
      expect(ours.causesAgainst(json(each)), ours.text).toEqual([]);
      return { ours, takes: samples.map((sample) => judge.validate(each, sample)) };
    });
    const compatible = all.flatMap((reader) =>
      all.filter((writer) => reader.ours.causesAgainst(writer.ours).length === 0).map((writer) => [reader, writer]),
    );
    const wrong = compatible.filter(([reader, writer]) => writer.takes.some((taken, at) => taken && !reader.takes[at]));
    expect(wrong.map((pair) => pair.map(({ ours }) => ours.text))).toEqual([]);
    expect(compatible.length).toBeGreaterThan(2 * all.length);
  });

  test.each([
    'http://json-schema.org/draft-04/schema#',
    'http://json-schema.org/draft-07/schema#',
    'https://json-schema.org/draft/2019-09/schema',
    'https://json-schema.org/draft/2020-12/schema',
  ])('checks records under %s', ($schema) => {
    const schema = json(closed({ a: { type: 'number', multipleOf: 0.01 } }, { $schema, $async: true }));
    schema.check(Buffer.from('{"a":19.99}'));
    expect(() => schema.check(Buffer.from('{"a":"1"}'))).toThrow('/a must be number');
    expect(() => schema.check(Buffer.from('{"b":1}'))).toThrow('such as "b"');
  });

  test('follows a $ref to its references, and nowhere else', () => {
    const schema = open({ a: { $ref: 'part.json' } }, { $id: 'https://schemas.invalid/whole.json' });
    const [reader, writer] = [string, integer].map((part) => json(schema, { 'part.json': part }));
    expect(() => reader.check(Buffer.from('{"a":1}'))).toThrow('/a must be string');
    expect(codes(reader, writer)).toEqual(['TYPE_CHANGED']);
    expect(() => json(schema)).toThrow("can't resolve reference part.json");
  });

  test('patterns do not backtrack, and may look ahead', () => {
    const schema = json(open({ a: { pattern: '^(a+)+$' }, b: { pattern: '^(?!x)' } }));
    schema.check(Buffer.from('{"a":"aa","b":"y"}'));
    expect(() => schema.check(Buffer.from(`{"a":"${'a'.repeat(200)}!"}`))).toThrow('/a must match');
    expect(() => schema.check(Buffer.from('{"b":"x"}'))).toThrow('/b must match');
  });
});

describe('Protobuf', () => {
  const file = (body, syntax = 'proto3') => `syntax = "${syntax}"; package shop; ${body}`;
  const message = (body, syntax?) => file(`message Order { ${body} }`, syntax);

  test.each([
    [message('int64 renamed = 1; string b = 2;'), message('int32 a = 1; bool c = 3;'), []],
    [message('string a = 1;'), message('int32 a = 1;'), ['FIELD_KIND_CHANGED']],
    [message('map<string, int32> a = 1;'), message('map<int32, int32> a = 1;'), ['FIELD_KIND_CHANGED']],
    [message('int32 a = 1;'), message('repeated int32 a = 1;'), ['FIELD_NUMERIC_LABEL_CHANGED']],
    [message('optional int32 a = 1;'), message('int32 a = 1;'), []],
    [message('oneof o { int32 a = 1; int32 b = 2; }'), message('int32 a = 1;'), []],
    [
      message('oneof o { int32 a = 1; int32 b = 2; }'),
      message('int32 a = 1; int32 b = 2;'),
      ['MULTIPLE_FIELDS_MOVED_TO_ONEOF'],
    ],
    [message('oneof o { int32 a = 1; }'), message('oneof o { int32 a = 1; int32 b = 2; }'), ['ONEOF_FIELD_REMOVED']],
    [message('required int32 a = 1;', 'proto2'), message('', 'proto2'), ['REQUIRED_FIELD_ADDED']],
    [message(''), message('message Line {}'), ['MESSAGE_REMOVED']],
    ['package other; message Order {}', message(''), ['PACKAGE_CHANGED']],
  ])('%s reading %s', (reader, writer, expected) =>
    expect(codes(protobuf(reader), protobuf(writer))).toEqual(expected),
  );

  const body = `message First {} enum State { NEW = 0; PAID = 1; }
    message Order { message Line { string sku = 1; repeated sint32 sizes = 2; } // a comment
      map<string, Line> order_lines = 1; optional State state = 2; oneof payer { string name = 3; fixed64 id = 4; } }`;

  test('reads what protobufjs writes, by the message that the indexes name', () => {
    const value = { order_lines: { a: { sku: 'x', sizes: [-1, 2] } }, state: 'PAID', id: '9007199254740993' };
    const Order = protobufjs.parse(file(body), { keepCase: true }).root.lookupType('Order');
    const payload = Buffer.concat([Buffer.of(2, 2), Order.encode(Order.fromObject(value)).finish()]);
    const schema = protobuf(file(body));
    schema.check(payload);
    expect(JSON.parse(schema.decode(payload))).toEqual(value);
    expect(schema.decode(Buffer.of(4, 2, 0, 10, 1, 120))).toBe('{"sku":"x"}');
    expect(() => schema.check(payload.subarray(0, -1))).toThrow();
    expect(() => schema.check(Buffer.of(2, 2, 24, 1))).toThrow('the field name is not written as string');
    expect(() => schema.check(Buffer.of(2, 8))).toThrow('name no message');
  });

  test('a schema is the same after a trip through its descriptor', () => {
    const text =
      file(`import "google/protobuf/timestamp.proto"; import public "a.proto"; import "google/type/date.proto";
      ${body} message More { google.protobuf.Timestamp at = 1; Part part = 2; google.type.Date day = 3; }`);
    const references = { 'a.proto': file('message Part {}') };
    const original = protobuf(text, references);
    const copy = protobuf(original.serialized(), references);
    expect(copy.serialized()).toBe(original.serialized());
    expect(copy.text).toContain('map<string, .shop.Order.Line> order_lines = 1;');
    expect(copy.text).toContain('import public "a.proto";');
    expect(() => protobuf(text)).toThrow('it imports "a.proto", which is not among its references');
  });

  test.each([
    [message('Missing a = 1;'), 'unknown type Missing'],
    [message('int32 a = 1; int32 b = 1;'), 'duplicate id'],
    [message('int32 a = 0;'), /illegal id|has the number 0/],
    ['edition = "2023"; message A {}', 'editions are not supported'],
    ['message A { '.repeat(5000) + '}'.repeat(5000), /depth/],
  ])('refuses a bad schema (%#)', (text, cause) => expect(() => protobuf(text)).toThrow(cause));
});
