import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { recordsIn } from '#cli/records/input';
import { linesOf, MAX_LINE_BYTES } from '#cli/records/lines';
import { formatDuration, parsePosition } from '#cli/remote/values';

async function* chunksOf(input: string | Buffer, size = Infinity) {
  const bytes = Buffer.from(input);
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, Math.min(at + size, bytes.length));
}

async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

const records = async (input: string, options) =>
  (await all(recordsIn(chunksOf(input), options))).map(({ record }) => record);

describe('lines', () => {
  const SAVED_AS = {
    'UTF-8': (text) => Buffer.from(text),
    'UTF-8 with a mark': (text) => Buffer.from(`\uFEFF${text}`),
    'UTF-16 LE': (text) => Buffer.from(`\uFEFF${text}`, 'utf16le'),
    'UTF-16 BE': (text) => Buffer.from(`\uFEFF${text}`, 'utf16le').swap16(),
  };

  test('are the same however they are saved, and wherever reads divide them', async () => {
    const lines = fc.array(fc.constantFrom('', ' \t', 'x', ' padded ', 'é€😀', 'a\u2028b', '{"a":"\\n"}'));
    const forms = fc.tuple(
      fc.constantFrom('\n', '\r\n', '\r'),
      fc.boolean(),
      fc.constantFrom(...Object.keys(SAVED_AS)),
    );
    const property = fc.asyncProperty(lines, forms, fc.integer({ min: 1, max: 9 }), async (texts, form, size) => {
      const [newline, isEnded, encoding] = form;
      const saved = SAVED_AS[encoding](texts.join(newline) + (isEnded ? newline : ''));
      const expected = texts.flatMap((text, index) => (text.trim() ? { number: index + 1, text } : []));
      expect(await all(linesOf(chunksOf(saved, size)))).toEqual(expected);
    });
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });

  test('in another encoding are refused by number, unless it is named', async () => {
    const saved = Buffer.from('ok\ncaf\xe9 \x80\n', 'latin1');
    await expect(all(linesOf(chunksOf(saved)))).rejects.toThrow(/^line 2: not UTF-8.*--encoding/);
    expect((await all(linesOf(chunksOf(saved), 'windows-1252')))[1].text).toBe('café €');
    await expect(all(linesOf(chunksOf(Buffer.from('no mark', 'utf16le'))))).rejects.toThrow(
      /^line 1: not UTF-8 text \(it has a zero byte\).*--format records/,
    );
  });

  test('have a longest length', async () => {
    await expect(all(linesOf(chunksOf(Buffer.alloc(MAX_LINE_BYTES + 1, 'x'))))).rejects.toThrow(/^line 1: longer/);
  });
});

describe('JSON Lines', () => {
  test('are stored as written, and keyed by a field', async () => {
    const input = ' {"c": {"id": 7}, "big": 12345678901234567890}\t\n{"c.id": "flat"}';
    expect(await records(input, { format: 'jsonl', keyField: 'c.id' })).toMatchObject([
      { key: '7', value: '{"c": {"id": 7}, "big": 12345678901234567890}' },
      { key: 'flat' },
    ]);
  });

  test.each([
    ['{"id": 1}\n\n{"id": }', /^line 3: not JSON/],
    ['[\n  {"id": 1}\n]', /^line 1: not JSON.*jq -c/],
    ['{"other": 1}', /^line 1: the key field "id" is missing/],
    ['{"id": 12345678901234567890}', /^line 1: id has a number that is too large/],
  ])('%j is refused', (input, expected) =>
    expect(records(input, { format: 'jsonl', keyField: 'id' })).rejects.toThrow(expected),
  );

  test('as records, win over the flags', async () => {
    const input = '{"value": {"a": 1}, "priority": 2, "headers": {"n": 5}, "deliverAt": "2030-01-31T09:00:00+01:00"}';
    const options = { format: 'records', priority: 9, key: 'k', delay: 5, header: [['from', 'flag']] };
    const headers = [
      { key: 'from', value: 'flag' },
      { key: 'n', value: '5' },
    ];
    expect(await records(input, options)).toMatchObject([
      { key: 'k', value: '{"a":1}', priority: 2, headers, deliverAt: new Date('2030-01-31T08:00Z') },
    ]);
  });

  test.each([
    ['{"vaule": 1}', /no field "vaule"/],
    ['{"key": "k"}', /needs a value/],
    ['{"value": 1, "priority": 10}', /^line 1: priority must be a whole number from 0 to 9/],
    ['{"valueBase64": "!"}', /not base64/],
    ['{"value": 1, "deliverAt": "2030-01-31 09:00"}', /with a zone/],
  ])('the record %s is refused', (input, expected) =>
    expect(records(input, { format: 'records' })).rejects.toThrow(expected),
  );
});

test('a position is an end, an age, a time with its zone, or offsets', () => {
  expect(parsePosition('Earliest')).toBe('earliest');
  expect(parsePosition('2030-01-31 09:00 +01:00')).toEqual(new Date('2030-01-31T08:00Z'));
  expect(parsePosition('0:5, 2:10')).toEqual([
    { partition: 0, offset: 5 },
    { partition: 2, offset: 10 },
  ]);
  const before = Date.now();
  const age = Number(parsePosition('1h30m ago')) + 5_400_000;
  expect([age >= before, age <= Date.now()]).toEqual([true, true]);
  for (const text of ['1500', '2030-01-31', '2030-02-31T00:00Z', 'yesterday'])
    expect(() => parsePosition(text)).toThrow(/Expected/);
});

test('a duration shows its two largest units', () => {
  expect([0, 100, 30_000, 5_405_000, 86_400_001].map(formatDuration)).toEqual(['0s', '100ms', '30s', '1h30m', '1d']);
});
