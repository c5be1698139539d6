import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { Reader } from '#protocol/reader';
import { Writer } from '#protocol/writer';
import { SeededRandom } from '../simulation/world/random.ts';
import { describeWith } from '../support/programs-suite.ts';
import { program } from '../support/programs.ts';

const GENERATED = new URL('../../protocol/generated/', import.meta.url);
const SAMPLES_PER_VERSION = 4;

/** Stands in for a Reader, so that a decoder makes up a message that is valid for its version. */
function inventor(random) {
  const orNull = (make) => () => (random.chance(0.3) ? null : make());
  const string = () => random.pick(['', 'a', 'naïve-名前', '__proto__', 'x'.repeat(200)]);
  const bytes = () => random.bytes(random.pick([0, 3, 130]));
  const elements = (_count, read, version) => Array.from({ length: random.integer(0, 2) }, () => read(reader, version));
  const reader = {
    bool: () => random.chance(0.5),
    int8: () => random.bytes(1).readInt8(),
    int16: () => random.bytes(2).readInt16BE(),
    uint16: () => random.bytes(2).readUInt16BE(),
    int32: () => random.bytes(4).readInt32BE(),
    int64: () => random.bytes(6).readIntBE(0, 6),
    float64: () => random.fraction(),
    uuid: () => random.bytes(16).toString('base64url'),
    uvarint: () => random.integer(0, 3),
    tagCount: () => 4,
    skip: () => 0,
    skipTags: () => {},
    string,
    compactString: string,
    nullableString: orNull(string),
    compactNullableString: orNull(string),
    bytes,
    compactBytes: bytes,
    nullableBytes: orNull(bytes),
    compactNullableBytes: orNull(bytes),
    elements,
    nullableElements: (...args) => orNull(() => elements(...args))(),
  };
  return reader;
}

async function allCodecs() {
  const files = readdirSync(GENERATED).filter((file) => file !== 'error-codes.ts');
  const modules = await Promise.all(files.map((file) => import(fileURLToPath(new URL(file, GENERATED)))));
  return modules.flatMap(Object.values).flatMap((format) =>
    'key' in format
      ? [
          { ...format, ...format.request, javaClass: `${format.name}RequestData` },
          { ...format, ...format.response, javaClass: `${format.name}ResponseData` },
        ]
      : [{ ...format, javaClass: format.name }],
  );
}

/** As Kafka's JSON has it. */
function toJson(value) {
  if (Buffer.isBuffer(value)) return value.toString('base64');
  if (Array.isArray(value)) return value.map(toJson);
  if (value === null || typeof value !== 'object') return value;
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, toJson(field)]));
}

/** Kafka's JSON leaves records empty. */
const withoutRecords = (name, value) => (name === 'records' ? undefined : value);

await describeWith(['kafka-jars'], 'the generated codecs', () => {
  test("agree with Apache Kafka's classes on the bytes and the fields of every version", async () => {
    const reader = inventor(new SeededRandom(1));
    const samples = [];
    for (const codec of await allCodecs()) {
      for (let version = codec.minVersion; version <= codec.maxVersion; version++) {
        const invented = Array.from({ length: SAMPLES_PER_VERSION }, () => codec.read(reader, version));
        for (const message of [{}, ...invented]) {
          const writer = new Writer();
          codec.write(writer, message, version);
          const bytes = writer.toBuffer();
          const decoder = new Reader(bytes);
          const decoded = codec.read(decoder, version);
          const label = `${codec.javaClass} ${version}`;
          expect(decoder.remaining, label).toBe(0);
          expect(decoded, label).toMatchObject(message);
          samples.push({ label, hex: bytes.toString('hex'), decoded, isDefault: !invented.includes(message) });
        }
      }
    }

    const { java, classpath } = await program('kafka-jars');
    const judge = fileURLToPath(new URL('CodecJudge.java', import.meta.url));
    const input = samples.map(({ label, hex }) => `${label} ${hex}\n`).join('');
    const output = execFileSync(java, ['-cp', classpath, judge], { input, encoding: 'utf8', maxBuffer: 2 ** 28 });
    const verdicts = output.trimEnd().split(/\r?\n/);
    expect(verdicts).toHaveLength(samples.length);
    expect(verdicts.filter((verdict) => verdict !== '-').length).toBeGreaterThan(samples.length * 0.8);
    samples.forEach(({ label, hex, decoded, isDefault }, index) => {
      if (verdicts[index] === '-') return;
      const [, defaultHex, javaHex, javaJson] = /^(\w*) (\w*) (.*)$/.exec(verdicts[index]);
      expect(javaHex, label).toBe(hex);
      if (isDefault) expect(hex, `defaults of ${label}`).toBe(defaultHex);
      expect(toJson(decoded), label).toMatchObject(JSON.parse(javaJson, withoutRecords));
    });
  });
});
