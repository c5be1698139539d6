import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { configFileSource } from '#cli/settings/config-file';
import { planBroker } from '#cli/settings/plan';
import { environmentSource, flagSource, parseTuning, resolveSettings } from '#cli/settings/sources';
import { SETTING_NAMES, variableOf } from '#cli/settings/table';
import { GiB, MiB } from '#runtime/sizes';

const folder = mkdtempSync(join(tmpdir(), 'weir-settings-'));
afterAll(() => rmSync(folder, { recursive: true }));

const fromFlags = (flags) => resolveSettings([flagSource(flags)]);

function fileSource(content: string | Buffer) {
  writeFileSync(join(folder, 'weir.yaml'), content);
  return configFileSource(join(folder, 'weir.yaml'));
}

const fromFile = async (content: string | Buffer) => resolveSettings([await fileSource(content)]);

test('a broker needs no settings', () => {
  expect(planBroker(fromFlags({}))).toMatchObject({
    dataDir: resolve('.weir'),
    bucket: resolve('.weir/bucket'),
    walSize: GiB,
    flushInterval: 2000,
    durability: 'wal',
    acceptLoss: false,
    nodeId: 1,
    kafka: { host: '127.0.0.1', port: 9092 },
    http: { host: '127.0.0.1', port: 9090 },
    cluster: undefined,
  });
});

describe('values', () => {
  test.each([
    ['walSize', '64MiB', 64 * MiB],
    ['walSize', ' 1.5 gib ', 1.5 * GiB],
    ['walSize', '512Mi', 512 * MiB],
    ['walSize', '64MB', 64e6],
    ['walSize', '8388608', 8 * MiB],
    ['flushInterval', '250ms', 250],
    ['flushInterval', '7d', 604_800_000],
    ['flushInterval', '1h 30m', 5_400_000],
    ['flushInterval', '0.5 seconds', 500],
    ['durability', 'Object', 'object'],
    ['acceptLoss', 'yes', true],
    ['acceptLoss', '0', false],
    ['kafka', '19092', { host: '127.0.0.1', port: 19092 }],
    ['kafka', ':0', { host: '0.0.0.0', port: 0 }],
    ['kafka', '[::1]:9092', { host: '::1', port: 9092 }],
    ['advertiseHost', 'weir-0.weir.svc', 'weir-0.weir.svc'],
    ['dataDir', '~/weir data', join(homedir(), 'weir data')],
    ['bucket', 'S3://logs/weir', 's3://logs/weir'],
    ['s3Endpoint', 'http://127.0.0.1:9000/', 'http://127.0.0.1:9000'],
    ['etcd', 'http://a:2379, http://b:2379,', ['http://a:2379', 'http://b:2379']],
  ])('%s takes %j', (name, text, value) => {
    expect(fromFlags({ [name]: text })[name]).toEqual(value);
  });

  test.each([
    ['walSize', 'big', '--wal-size is "big": expected a size such as 64MiB'],
    ['walSize', '1,5GiB', 'expected a size'],
    ['walSize', '64', 'from 4MiB to 1TiB'],
    ['walSize', '1constructor', 'expected a size'],
    ['flushInterval', '2000', 'a time with its unit'],
    ['flushInterval', '1m30', 'a time with its unit'],
    ['flushInterval', '0s', 'from 1ms'],
    ['durability', 'disk', 'one of wal, object'],
    ['acceptLoss', 'maybe', 'true or false'],
    ['nodeId', '-1', 'from 0 to'],
    ['nodeId', '1.5', 'a whole number'],
    ['kafka', 'localhost', 'HOST:PORT'],
    ['kafka', '127.0.0.1:65536', 'HOST:PORT'],
    ['kafka', 'PLAINTEXT://localhost:9092', 'HOST:PORT'],
    ['advertiseHost', '0.0.0.0', 'that clients can reach'],
    ['advertiseHost', 'broker:9092', 'without a port'],
    ['bucket', 's3:/logs', 's3://NAME'],
    ['bucket', 'http://127.0.0.1:9000/logs', '--s3-endpoint'],
    ['dataDir', 's3://logs', 'not a URL'],
    ['dataDir', '', '--data-dir is empty'],
    ['s3Endpoint', 'localhost:9000', 'a URL such as'],
    ['s3Endpoint', 'http://me:hunter2@minio', 'is "http://…@minio"'],
    ['dataDirr', 'x', 'did you mean dataDir?'],
  ])('%s refuses %j', (name, text, message) => {
    expect(() => fromFlags({ [name]: text })).toThrow(message);
  });
});

describe('the environment', () => {
  test('loses to a flag and wins over the file, unless it is empty', async () => {
    const values = resolveSettings([
      flagSource({ nodeId: 3 }),
      environmentSource({ WEIR_NODE_ID: '2', WEIR_ZONE: 'env', WEIR_WAL_SIZE: '' }),
      await fileSource('node-id: 7\nzone: file\nwal-size: 8MiB'),
    ]);
    expect(values).toMatchObject({ nodeId: 3, zone: 'env', walSize: 8 * MiB });
  });

  test('can give every setting', () => {
    const source = environmentSource(Object.fromEntries(SETTING_NAMES.map((name) => [variableOf(name), name])));
    expect(SETTING_NAMES.map((name) => source[name].text)).toEqual(SETTING_NAMES);
  });

  test('may hold what Kubernetes adds for services named after Weir', () => {
    const services = ['WEIR', ...SETTING_NAMES.map(variableOf)];
    const suffixes = ['PORT', 'PORT_9092_TCP', 'PORT_9092_TCP_ADDR', 'SERVICE_HOST', 'SERVICE_PORT_KAFKA'];
    const variables = services.flatMap((service) => suffixes.map((suffix) => [`${service}_${suffix}`, 'tcp://host:1']));
    expect(environmentSource(Object.fromEntries(variables))).toEqual({});
  });

  test.each([
    ['WEIR_BUCKETS', 'WEIR_BUCKET'],
    ['WEIR_DATADIR', 'WEIR_DATA_DIR'],
    ['WEIR_ECTD', 'WEIR_ETCD'],
    ['WEIR_CONFG', 'WEIR_CONFIG'],
  ])('has %s refused as a typo', (typo, meant) => {
    expect(() => environmentSource({ [typo]: 'x' })).toThrow(`did you mean ${meant}?`);
  });

  test('has its tuning checked', () => {
    expect(parseTuning('{"segmentBytes":1}')).toEqual({ segmentBytes: 1 });
    for (const bad of ['{', '{"segmentByte":1}', '{"segmentBytes":"1"}'])
      expect(() => parseTuning(bad)).toThrow('WEIR_TUNING');
  });
});

describe('a config file', () => {
  const text =
    '# Weir\nwal-size: 64MiB # small\nflush-interval: "7d"\nzone: Zürich\netcd:\n  - http://a:1\n  - http://b:1\nbucket:\n';
  const expected = {
    walSize: 64 * MiB,
    flushInterval: 604_800_000,
    zone: 'Zürich',
    etcd: ['http://a:1', 'http://b:1'],
    bucket: undefined,
  };

  test.each([
    ['plain', text],
    ['with CRLF and a BOM', `\uFEFF${text.replaceAll('\n', '\r\n')}`],
    ['with CR', text.replaceAll('\n', '\r')],
    ['as UTF-16LE', Buffer.from(`\uFEFF${text}`, 'utf16le')],
    ['as UTF-16BE without a BOM', Buffer.from(text, 'utf16le').swap16()],
    ['between document marks', `---\n${text}---\n`],
  ])('is read %s', async (_, content) => {
    expect(await fromFile(content)).toMatchObject(expected);
  });

  test('may be empty, or JSON', async () => {
    expect(await fileSource('# nothing yet\n')).toEqual({});
    expect(await fromFile('{"node-id": 4, "accept-loss": true}')).toMatchObject({ nodeId: 4, acceptLoss: true });
  });

  test.each(['01', 'no', '1e3', '0x10', '1.10'])('keeps %s as it was written', async (zone) => {
    expect(await fromFile(`zone: &z ${zone}\ncluster-secret: *z`)).toMatchObject({ zone, clusterSecret: zone });
  });

  test.each(
    [
      ['zone: a\nwal_size: 1GiB', 'line 2: unknown key "wal_size"; did you mean wal-size?'],
      ['dataDir: x', 'did you mean data-dir?'],
      ['__proto__: x', 'unknown key "__proto__"'],
      ['zone: a\n\nwal-size: lots', 'line 3: wal-size is "lots": expected a size'],
      ['zone: a\nzone: b', 'line 2: zone is set twice'],
      ['kafka:\n  port: 9092', 'line 1: kafka takes one plain value'],
      ['zone: a\nwal-size:\u00A01GiB', 'line 2 has a no-break space'],
      ['wal-size=1GiB', 'line 1: expected lines such as'],
      ['zone: "a\nnode-id: 2', 'is not valid YAML'],
      [Buffer.from('zone: Zürich', 'latin1'), 'save the file as UTF-8'],
      ['#'.repeat(MiB + 1), 'larger than 1 MiB'],
    ].map(([content, message]) => [message, content]),
  )('is refused with: %s', async (message, content) => {
    await expect(fromFile(content)).rejects.toThrow(message);
  });
});

describe('settings that cannot work together', () => {
  const dataDir = join(folder, 'data');
  mkdirSync(dataDir);
  symlinkSync(dataDir, join(folder, 'link'));
  writeFileSync(join(folder, 'file'), '');
  const tls = { tlsCert: 'cert.pem', tlsKey: 'key.pem' };
  const mutual = { ...tls, tlsCa: 'ca.pem', tlsClientAuth: 'required' };
  const cluster = { dataDir, etcd: 'https://etcd:2379', clusterSecret: 's', bucket: `${dataDir}-bucket` };

  test.each([
    ['--etcd needs --cluster-secret', { ...cluster, clusterSecret: undefined }],
    ["a cluster's bucket cannot be inside a data folder", { ...cluster, bucket: undefined }],
    ["a cluster's bucket cannot be inside a data folder", { ...cluster, bucket: join(folder, 'link/new') }],
    ['cannot be the bucket or inside it', { dataDir, bucket: folder }],
    ['--etcd-user needs --etcd-password', { ...cluster, etcdUser: 'weir' }],
    ['cannot read --etcd-ca', { ...cluster, etcdCa: join(folder, 'missing') }],
    ['is not a PEM file', { ...cluster, etcdCa: join(folder, 'file') }],
    ['--s3-endpoint needs --bucket s3://', { s3Endpoint: 'http://127.0.0.1:9000' }],
    ['add --advertise-host', { kafka: '[::]:9092' }],
    ['--peer 0.0.0.0:9096', { ...cluster, peer: ':9096' }],
    ['--kafka 10.0.0.5:9092 lets in anyone', { kafka: '10.0.0.5:9092' }],
    ['--grpc 0.0.0.0:9095 lets in anyone', { grpc: ':9095', ...tls }],
    ['--http weir.internal:9090 lets in anyone', { http: 'weir.internal:9090' }],
    ['--http 0.0.0.0:9090 lets in anyone', { http: ':9090', ...mutual, plaintext: 'http' }],
    ['drop its auth=off', { auth: true, kafkaListeners: 'lan=10.0.0.5:9093?auth=off' }],
    ['--admin-password needs --auth', { adminPassword: 'secret' }],
    ['--oauth-jwks needs --oauth-issuer', { auth: true, oauthJwks: 'https://id.example.com/keys' }],
    ['expected an https URL', { auth: true, oauthJwks: 'http://id.example.com/keys' }],
    ['--tls-client-auth required needs --tls-ca', { ...tls, tlsClientAuth: 'required' }],
    ['add --tls-ca, or --plaintext peer', { ...cluster, ...tls }],
    ['the listener lan need --tls-ca', { ...tls, kafkaListeners: 'lan=9093?tls=mutual' }],
    ['the listener lan need --tls-cert', { kafkaListeners: 'lan=9093?tls=on' }],
    ['the listener lan need --auth', { kafkaListeners: 'lan=9093?sasl=PLAIN' }],
    ['is a file', { dataDir: join(folder, 'file/below') }],
  ])('%s', (message, flags) => {
    expect(() => planBroker(fromFlags(flags))).toThrow(message);
  });

  test.each([{ auth: true }, { allowAnonymous: true }, mutual])('do not include every interface with %j', (guard) => {
    expect(planBroker(fromFlags({ ...cluster, http: ':9090', ...guard })).cluster.etcd.urls).toEqual([
      'https://etcd:2379',
    ]);
  });
});

test('further Kafka listeners each have their own advertised address', () => {
  const { kafkaListeners } = fromFlags({ kafkaListeners: 'lan=10.0.0.5:9093, wan=:9094?advertise=[2001:db8::1]:443' });
  expect(kafkaListeners).toEqual([
    { name: 'lan', address: { host: '10.0.0.5', port: 9093 }, advertised: { host: '10.0.0.5' } },
    { name: 'wan', address: { host: '0.0.0.0', port: 9094 }, advertised: { host: '2001:db8::1', port: 443 } },
  ]);
});

test.each([
  ['9094', 'expected NAME=HOST:PORT'],
  ['wan=:9094', 'add ?advertise=HOST'],
  ['wan=9094?advertize=x', 'unknown option advertize'],
  ['a=9093,a=9094', 'two listeners are named a'],
])('the Kafka listeners %s are refused', (kafkaListeners, cause) => {
  expect(() => fromFlags({ kafkaListeners })).toThrow(cause);
});
