import { once } from 'node:events';
import { createServer } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parseProperties, settingsFrom } from '#migrate/kafka/properties';
import { Source } from '#migrate/kafka/source';
import { Cursor } from '#migrate/records';
import { select } from '#migrate/selection';
import { compare } from '#migrate/verify';

const FILE = `# client
bootstrap.servers = SASL_PLAINTEXT://a:9092, [::1]:9093
security.protocol: sasl_plaintext
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\
    username="ann" \\
    password="gr\\u00fcn=ü;\\\\"x";
`;

const settingsOf = (bytes: Buffer | string) => settingsFrom(parseProperties(Buffer.from(bytes)));

describe('client.properties', () => {
  test.for([
    ['UTF-8', Buffer.from(FILE)],
    ['a byte order mark and CRLF', Buffer.from(`\ufeff${FILE.replaceAll('\n', '\r\n')}`)],
    ['CR', Buffer.from(FILE.replaceAll('\n', '\r'))],
    ['Latin-1', Buffer.from(FILE, 'latin1')],
    ['UTF-16', Buffer.from(`\ufeff${FILE}`, 'utf16le')],
  ])('is read when saved with %s', async ([, bytes]) => {
    const { bootstrap, login } = settingsOf(bytes);
    expect(bootstrap).toEqual([
      { host: 'a', port: 9092 },
      { host: '::1', port: 9093 },
    ]);
    const sent = [];
    await login.run(async (message) => (sent.push(message), ''));
    expect(sent).toEqual(['\0ann\0grün=ü;"x']);
  });

  test.for([
    ['sasl.mechanism=AWS_MSK_IAM', /AWS_MSK_IAM; Weir speaks PLAIN/],
    ['sasl.jaas.config=Module required', /no username and password/],
    ['bootstrap.servers=kafka', /"kafka" is not HOST:PORT/],
    ['security.protocol=TLS', /expected one of PLAINTEXT/],
    ['config.providers=env\nsasl.jaas.config=${env:JAAS}', /config provider/],
    [
      'security.protocol=SSL\nssl.truststore.location=package.json',
      /ssl.truststore.location: it is not a PEM, PKCS12 or JKS/,
    ],
  ])('with %j is refused', ([line, reason]) => {
    expect(() => settingsOf(FILE + line)).toThrow(reason);
  });
});

test('a pattern passes over housekeeping topics, and must match something', () => {
  const names = ['_schemas', 'a.b', 'aXb', 'ab', 'aba'];
  expect(select(['*'], names, '')).toEqual(names.slice(1));
  expect(select(['a.b,_schemas', 'a*b*a'], names, '')).toEqual(['_schemas', 'a.b', 'aba']);
  expect(() => select(['ab*ba'], names, 'here')).toThrow('no topic here matches "ab*ba"');
});

describe('verifying', () => {
  /** From `offset key value`; a record without a value is a tombstone. */
  function cursorOf(lines: string[]) {
    const records = lines.map((line) => {
      const [offset, key, value] = line.split(' ');
      return {
        offset: Number(offset),
        timestamp: 0,
        key: Buffer.from(key),
        value: value ? Buffer.from(value) : null,
        headers: [],
      };
    });
    return new Cursor(
      (async function* () {
        yield* records.map((record) => [record]);
      })(),
    );
  }

  test.for([
    [false, ['0 a x', '1 a y'], ['1 a y'], ['t: offset 0 is only on Kafka']],
    [true, ['0 a x', '1 a y'], ['1 a y'], []],
    [true, ['9 a y'], ['0 a x'], []],
    [true, ['2 b y'], ['0 a x', '1 a', '2 b y'], []],
    [true, ['2 b y'], ['0 a x', '2 b y'], ['t: offset 0 is only on Weir']],
    [true, ['0 a x'], ['0 b x'], ['t: offset 0 differs in its key']],
  ])('compacted %s, %j beside %j', async ([isCompacted, kafka, weir, differences]) => {
    const result = { equalRecords: 0, compactedRecords: 0, differenceCount: 0, differences: [] };
    await compare({ kafka: cursorOf(kafka), weir: cursorOf(weir) }, { name: 't', endOffset: 5, isCompacted }, result);
    expect(result.differences).toEqual(differences);
  });
});

test('a source that is closed does not connect again', async () => {
  let connections = 0;
  const server = createServer((socket) => (connections++, socket.destroy())).listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const source = new Source(settingsOf(`bootstrap.servers=127.0.0.1:${server.address().port}`));
  const leftOver = source.layout();
  source.close();
  await expect(leftOver).rejects.toThrow('the client of Kafka is closed');
  expect(connections).toBe(0);
});
