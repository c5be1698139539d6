/** One broker with TLS, passwords and tokens, met by stock clients, by Weir's own and by plain requests. */
import { once } from 'node:events';
import { copyFileSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connect as connectTls, createServer } from 'node:tls';
import { generateKeyPair, UnsecuredJWT } from 'jose';
import { Kafka, logLevel } from 'kafkajs';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { freePort } from '#cli/programs/ports';
import { addUser, ADMIN, AUTH_ARGS, basicHeader, connectKafkaAs, sasl } from '../support/auth.ts';
import { clientOf, collect, eventually, newName, serverOf, startProgram } from '../support/client.ts';
import { describeCluster, startCluster } from '../support/cluster.ts';
import { all, failureOf, grpcApi } from '../support/grpc.ts';
import { newAuthority, startIssuer } from '../support/issuers.ts';
import { batchOf, produce } from '../support/kafka-requests.ts';
import { runClient, startKafkaTools } from '../support/kafka-tools.ts';
import { connectKafka } from '../support/kafka-wire.ts';
import { describeWith } from '../support/programs-suite.ts';
import { program } from '../support/programs.ts';
import { startWeir, WEIR_COMMAND } from '../support/weir.ts';

const folder = mkdtempSync(join(tmpdir(), 'weir-auth-'));
const { ca, caFile, issue } = newAuthority(folder);
const [own, adminCertificate] = [issue('broker'), issue('admin')];
const stranger = newAuthority(folder).issue('admin');
const issuer = await startIssuer();
const [plainPort, mutualPort] = [await freePort(), await freePort()];
const [PLAIN_TEXT, MUTUAL] = [plainPort, mutualPort].map((port) => `127.0.0.1:${port}`);
const tlsArgs = ['--tls-cert', own.certFile, '--tls-key', own.keyFile, '--tls-ca', caFile];
const listeners = `plain=${plainPort}?tls=off,mutual=${mutualPort}?tls=mutual&sasl=PLAIN`;
const weir = await startWeir({
  args: [...AUTH_ARGS, ...tlsArgs, ...issuer.args, '--kafka-listeners', listeners, '--log-level', 'debug'],
  tuning: { tailCacheBytes: 256 * 1024 },
});
afterAll(async () => {
  await weir.dispose();
  issuer.close();
  rmSync(folder, { recursive: true });
});

const tls = { ca };
const PASSWORD_MECHANISMS = ['PLAIN', 'SCRAM-SHA-256', 'SCRAM-SHA-512'];
const asAdmin = (options = {}) => clientOf(serverOf(weir), { ...ADMIN, tls, ...options });
const bearerMessage = (token: string) => `n,,\x01auth=Bearer ${token}\x01\x01`;
const closing = (resource) => (onTestFinished(() => resource.close()), resource);
const apiAs = (security) => closing(grpcApi(weir.ports.grpc, { tls, ...security }));

async function newTopic(configs = {}) {
  const name = newName();
  await asAdmin().topics.create(name, { partitions: 1, configs });
  return name;
}

async function httpStatus(path: string, options = {}) {
  const [response] = await once(get(`https://127.0.0.1:${weir.ports.http}${path}`, { ca, ...options }), 'response');
  return response.resume().statusCode;
}

describe('KafkaJS', () => {
  const kafkaAt = (broker: string, options) =>
    new Kafka({
      brokers: [broker],
      ssl: tls,
      logLevel: logLevel.NOTHING,
      connectionTimeout: 60_000,
      retry: { retries: 0 },
      ...options,
    });

  test.each([...PASSWORD_MECHANISMS, 'OAUTHBEARER', 'a certificate'])('produces by %s', async (mechanism) => {
    const oauthBearerProvider = async () => ({ value: await issuer.token('admin') });
    const kafka =
      mechanism === 'a certificate'
        ? kafkaAt(MUTUAL, { ssl: { ca, cert: adminCertificate.cert, key: adminCertificate.key } })
        : kafkaAt(weir.bootstrap, { sasl: { mechanism, ...ADMIN, oauthBearerProvider } });
    const [topic, producer] = [await newTopic(), kafka.producer()];
    const value = mechanism.repeat(40_000);
    await producer.connect();
    await producer.send({ topic, messages: [{ value }] }).finally(() => producer.disconnect());
    expect((await collect(asAdmin().read(topic))).map((record) => String(record.value))).toEqual([value]);
  });

  test.each(PASSWORD_MECHANISMS)('is refused with a wrong password by %s', async (mechanism) => {
    const admin = kafkaAt(weir.bootstrap, { sasl: { mechanism, ...ADMIN, password: 'a mistake' } }).admin();
    await expect(admin.connect()).rejects.toThrow('the user name or the password is wrong');
  });

  test('is refused without a trusted certificate where one is required', async () => {
    for (const ssl of [tls, { ca, cert: stranger.cert, key: stranger.key }]) {
      const admin = kafkaAt(MUTUAL, { ssl, sasl: { mechanism: 'plain', ...ADMIN } }).admin();
      await expect(admin.connect()).rejects.toThrow(/Connection error|Closed connection/);
    }
  });
});

await describeWith(['java-clients'], 'Java', () => {
  test('logs in by each mechanism, and kafka-configs manages users and quotas', async () => {
    process.env.JDK_JAVA_OPTIONS = `-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=${issuer.url}`;
    const tools = closing(await startKafkaTools(weir.bootstrap));
    delete process.env.JDK_JAVA_OPTIONS;
    const configFile = (lines: string[]) => {
      const file = join(folder, `${newName()}.properties`);
      writeFileSync(file, ['ssl.truststore.type=PEM', `ssl.truststore.location=${caFile}`, ...lines].join('\n'));
      return ['--command-config', file];
    };
    const saslBy = (mechanism: string, module: string, options: string, ...more: string[]) =>
      configFile([
        ...['security.protocol=SASL_SSL', `sasl.mechanism=${mechanism}`, ...more],
        `sasl.jaas.config=org.apache.kafka.common.security.${module}LoginModule required ${options};`,
      ]);
    const pair = `username="admin" password="${ADMIN.password}"`;
    writeFileSync(join(folder, 'admin.pem'), adminCertificate.key + adminCertificate.cert);
    const ways = [
      saslBy('PLAIN', 'plain.Plain', pair),
      saslBy('SCRAM-SHA-256', 'scram.Scram', pair),
      saslBy('SCRAM-SHA-512', 'scram.Scram', pair),
      saslBy(
        ...['OAUTHBEARER', 'oauthbearer.OAuthBearer', 'clientId="admin" clientSecret="any"'],
        `sasl.oauthbearer.token.endpoint.url=${issuer.url}`,
        'sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler',
      ),
      configFile(['security.protocol=SSL', 'ssl.keystore.type=PEM', `ssl.keystore.location=${folder}/admin.pem`]),
    ];
    const topic = await newTopic();
    for (const way of ways) expect(await tools.run('topics', ['--list', ...way])).toContain(topic);

    const configs = (...args) => tools.run('configs', [...args, '--user', 'carol', ...ways[0]]);
    await configs('--alter', '--add-config', 'SCRAM-SHA-256=[password=pässwörd]');
    await configs('--alter', '--add-config', 'producer_byte_rate=1000,consumer_byte_rate=2000');
    expect(await configs('--describe')).toMatch(/producer_byte_rate=1000.*SCRAM-SHA-256=iterations=4096/s);
    expect(await apiAs({ username: 'carol', password: 'pässwörd' }).whoAmI()).toMatchObject({
      principal: 'User:carol',
    });
    await configs('--alter', '--delete-config', 'SCRAM-SHA-256');
    expect((await asAdmin().users.list()).map(({ name }) => name)).not.toContain('carol');
  });
});

await describeWith(['confluent-kafka', 'kcat'], 'librdkafka', () => {
  const base = { 'security.protocol': 'SASL_SSL', 'ssl.ca.location': caFile };
  const byPassword = PASSWORD_MECHANISMS.map((mechanism) => ({
    ...{ ...base, 'sasl.mechanism': mechanism },
    ...{ 'sasl.username': ADMIN.username, 'sasl.password': ADMIN.password },
  }));

  test('logs in by each mechanism', async () => {
    const byToken = {
      ...{ ...base, 'sasl.mechanism': 'OAUTHBEARER', 'sasl.oauthbearer.method': 'oidc' },
      ...{ 'sasl.oauthbearer.client.id': 'admin', 'sasl.oauthbearer.client.secret': 'any' },
      'sasl.oauthbearer.token.endpoint.url': issuer.url,
    };
    const byCertificate = {
      ...{ ...base, 'security.protocol': 'SSL' },
      ...{ 'ssl.certificate.location': adminCertificate.certFile, 'ssl.key.location': adminCertificate.keyFile },
    };
    const ways = [...byPassword, byToken, byCertificate].map((way) => ({
      ...way,
      'bootstrap.servers': weir.bootstrap,
    }));
    const script = `
import json, sys
from confluent_kafka import Producer
for way in json.load(sys.stdin):
    producer = Producer(way)
    producer.produce(sys.argv[1], way.get('sasl.mechanism', 'certificate'))
    assert producer.flush(30) == 0`;
    const topic = await newTopic();
    await runClient(await program('confluent-kafka'), ['-c', script, topic], JSON.stringify(ways));
    const values = (await collect(asAdmin().read(topic))).map(({ value }) => String(value));
    expect(values).toEqual([...PASSWORD_MECHANISMS, 'OAUTHBEARER', 'certificate']);
  });

  test('of an older release, which repeats its SCRAM nonce, logs in too', async () => {
    const topic = await newTopic();
    for (const way of byPassword) {
      const settings = Object.entries({ ...way, 'security.protocol': 'SASL_PLAINTEXT' });
      const args = ['-b', PLAIN_TEXT, '-L', '-m', '60', ...settings.flatMap((pair) => ['-X', pair.join('=')])];
      expect(await runClient(await program('kcat'), args)).toContain(topic);
    }
  });
});

describe('a token', () => {
  test('is refused unless the issuer signed it, for this audience and for now', async () => {
    const { privateKey: otherKey } = await generateKeyPair('ES256');
    const now = Math.floor(Date.now() / 1000);
    const cases = [
      [await issuer.token('admin', {}, otherKey), 'not signed by a key of the issuer'],
      [new UnsecuredJWT({ sub: 'admin', iss: 'tests', aud: 'weir', exp: now + 60 }).encode(), 'not a signed'],
      [await issuer.token('admin', { aud: 'other' }), '"aud"'],
      [await issuer.token('admin', { iss: 'other' }), '"iss"'],
      [await issuer.token('admin', { exp: undefined }), '"exp"'],
      [await issuer.token('admin', { exp: now - 1 }), 'has expired'],
      [await issuer.token('ANONYMOUS'), 'reserved'],
      ['nonsense', 'not a signed'],
    ];
    for (const [token, cause] of cases) {
      const message = expect.stringContaining(cause);
      expect(await failureOf(apiAs({ token }).whoAmI())).toMatchObject({ status: 'UNAUTHENTICATED', message });
      const answer = await sasl(await connectKafka(PLAIN_TEXT), 'OAUTHBEARER', bearerMessage(token));
      expect(answer).toMatchObject({ error: 'SASL_AUTHENTICATION_FAILED', errorMessage: message });
    }
  });

  test('that expires ends its connections and streams, unless it has been renewed', async () => {
    const topic = await newTopic();
    const [lapsing, renewed] = [await connectKafka(PLAIN_TEXT), closing(await connectKafka(PLAIN_TEXT))];
    const token = await issuer.token('admin', { exp: Math.ceil(Date.now() / 1000) + 5 });
    const stream = failureOf(all(apiAs({ token }).read({ topic, follow: true })));
    const tokens = [token];
    const client = clientOf(serverOf(weir), { tls, token: () => tokens.pop() ?? issuer.token('admin') });
    const first = client.read(topic, { follow: true })[Symbol.asyncIterator]().next();
    const answers = await Promise.all(
      [lapsing, renewed].map((wire) => sasl(wire, 'OAUTHBEARER', bearerMessage(token))),
    );
    expect(answers[0].sessionLifetimeMs).toBeGreaterThan(0);
    await sasl(renewed, 'OAUTHBEARER', bearerMessage(await issuer.token('admin')));

    await lapsing.closed;
    expect(await stream).toMatchObject({ code: 'SESSION_EXPIRED' });
    expect(await produce(renewed, { name: topic }, batchOf(['later']), { version: 9 })).toMatchObject({
      error: 'NONE',
    });
    expect(String((await first).value.value)).toBe('later');
  });
});

test('gRPC and HTTP know the same identities', async () => {
  const token = await issuer.token('admin');
  const certified = { cert: adminCertificate.cert, key: adminCertificate.key };
  for (const security of [ADMIN, { token }, { tls: { ca, ...certified } }]) {
    expect((await apiAs(security).whoAmI()).principal).toBe('User:admin');
  }
  const untrusted = { cert: stranger.cert, key: stranger.key };
  const wrong = { ...ADMIN, password: 'a mistake' };
  for (const security of [{}, wrong, { tls: { ca, ...untrusted } }]) {
    expect((await failureOf(apiAs(security).whoAmI())).status).toBe('UNAUTHENTICATED');
  }
  const good = [{ headers: basicHeader(ADMIN) }, { headers: { authorization: `Bearer ${token}` } }, certified];
  for (const options of good) expect(await httpStatus('/', options)).toBe(200);
  for (const options of [{}, { headers: basicHeader(wrong) }, untrusted])
    expect(await httpStatus('/', options)).toBe(401);
  expect(await httpStatus('/readyz')).toBe(200);
});

test('the client refuses a broker whose certificate is not trusted, or is not for the address', async () => {
  const misnamed = issue('broker', 'DNS:unnamed.invalid');
  const server = createServer({ ...misnamed, ALPNProtocols: ['h2'] }).listen(0, '127.0.0.1');
  await once(closing(server), 'listening');
  const whoAmI = (address, options) => clientOf(address, { ...ADMIN, failFast: true, ...options }).users.whoAmI();
  await expect(whoAmI(`127.0.0.1:${server.address().port}`, { tls })).rejects.toThrow('does not match');
  await expect(whoAmI(serverOf(weir), { tls: true })).rejects.toThrow(/self.signed certificate|unable to verify/);
});

test('weir user makes a user, whom commands can then be', async () => {
  const run = (args: string[], password: string, input = '') => {
    const env = { WEIR_SERVER: serverOf(weir), WEIR_CLIENT_CA: caFile, WEIR_PASSWORD: password };
    return startProgram(process.execPath, [WEIR_COMMAND, ...args], { env, input }).exited;
  };
  const made = await run(['user', 'set', 'dora', '--user', 'admin'], ADMIN.password, '\uFEFFher: secret\r\n');
  expect(made).toMatchObject({ code: 0, stderr: '' });
  const [right, wrong] = await Promise.all([
    run(['user', 'whoami', '--user', 'dora'], 'her: secret'),
    run(['cluster', 'status', '--user', 'dora'], 'a mistake'),
  ]);
  expect(right.stdout).toBe('User:dora\n');
  expect(wrong).toMatchObject({ code: 1, stderr: 'weir: the user name or the password is wrong\n' });
});

test('quotas slow a client on both protocols, and tell Kafka clients for how long', async () => {
  const wire = closing(await connectKafkaAs(PLAIN_TEXT, ADMIN));
  const topic = await newTopic({ 'weir.durability': 'object' });
  const record = { value: 'x'.repeat(300_000) };
  for (let count = 0; count < 3; count++) await asAdmin().publish(topic, record);
  const batch = { index: 0, records: batchOf([record.value]) };
  const write = { acks: -1, timeoutMs: 60_000, topicData: [{ name: topic, partitionData: [batch] }] };
  const partitions = [{ partition: 0, fetchOffset: 0, partitionMaxBytes: 1 }];
  const read = { maxBytes: 1, topics: [{ topic, partitions }] };
  const throttledSeconds = async () => {
    const [response] = await once(get(`https://127.0.0.1:${weir.ports.http}/metrics`, tls), 'response');
    return Number(/^weir_throttled_seconds_total (.*)$/m.exec((await response.toArray()).join(''))[1]);
  };
  expect((await wire.call('Fetch', read, 11)).throttleTimeMs).toBe(0);

  for (const key of ['producer_byte_rate', 'consumer_byte_rate', 'cold_read_byte_rate']) {
    const isWriting = key === 'producer_byte_rate';
    const clientIds = [`kafka ${key}`, `grpc ${key}`];
    const entries = clientIds.map((entityName, index) => ({
      entity: [{ entityType: 'client-id', entityName }],
      ops: [{ key, value: index === 0 ? 1000 : 200_000 }],
    }));
    await wire.call('AlterClientQuotas', { entries });
    wire.clientId = clientIds[0];
    const answer = await (isWriting ? wire.call('Produce', write, 9) : wire.call('Fetch', read, 11));
    expect([key, answer.throttleTimeMs]).toEqual([key, 10_000]);

    const before = await throttledSeconds();
    const client = asAdmin({ clientId: clientIds[1] });
    if (isWriting) await client.publish(topic, record);
    else void collect(client.read(topic)).catch(() => {});
    await eventually(async () => expect(await throttledSeconds()).toBeGreaterThan(before));
  }
});

test('a new certificate is taken up without a restart, and a broken one is not', async () => {
  const shownAt = async (port: number) => {
    const socket = connectTls({ host: '127.0.0.1', port, ca, ALPNProtocols: ['h2', 'http/1.1'] });
    await once(socket, 'secureConnect');
    const { subject } = socket.getPeerCertificate();
    socket.destroy();
    return subject.CN;
  };
  const shown = () => Promise.all([weir.ports.kafka, weir.ports.grpc, weir.ports.http].map(shownAt));
  const next = issue('renewed');
  copyFileSync(next.certFile, own.certFile);
  await eventually(() => expect(weir.output()).toContain('keeping the earlier ones'));
  expect(await shown()).toEqual(['broker', 'broker', 'broker']);
  copyFileSync(next.keyFile, own.keyFile);
  await eventually(async () => expect(await shown()).toEqual(['renewed', 'renewed', 'renewed']));
});

await describeCluster('a cluster with TLS between its brokers', () => {
  test('mirrors and forwards, and a deleted user is dropped by every broker', async () => {
    const args = [...AUTH_ARGS, ...tlsArgs, '--plaintext', 'kafka,grpc,http'];
    const cluster = await startCluster({ args, brokers: 0, etcdMembers: 1 });
    const brokers = await Promise.all([1, 2].map((nodeId) => cluster.add(nodeId)));
    const [near, far] = brokers.map((each) => clientOf(serverOf(each), ADMIN));
    await near.topics.create('events', { partitions: 4 });
    await eventually(async () => {
      await Promise.all(
        [0, 1, 2, 3].map((partition) => far.publish('events', { partition, value: 'x'.repeat(99_999) })),
      );
      for (const each of brokers) expect(await each.metric('weir_mirror_sent_bytes_total')).toBeGreaterThan(99_999);
    });

    const wires = await Promise.all(brokers.map(({ bootstrap }) => connectKafkaAs(bootstrap, ADMIN)));
    const reads = brokers.map(({ ports }) =>
      closing(grpcApi(ports.grpc, ADMIN)).read({ topic: 'events', follow: true }),
    );
    const streams = reads.map((read) => read[Symbol.asyncIterator]());
    await Promise.all(streams.map((stream) => stream.next()));
    const failures = streams.map((stream) => failureOf(all(stream)));
    await near.users.delete('admin').catch((error) => expect(error.message).toContain('deleted'));
    await Promise.all(wires.map(({ closed }) => closed));
    for (const failure of failures) expect((await failure).status).toBe('UNAUTHENTICATED');
  });
});

test('no password or token is in the log, the data folder or the bucket', async () => {
  const { password } = await addUser(weir.ports.grpc, 'erin', { tls });
  await failureOf(apiAs({ username: password, password: 'in the wrong field' }).whoAmI());
  await weir.stop();
  const files = readdirSync(weir.dataDir, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
  const stored = files.map((file) => readFileSync(join(file.parentPath, file.name)));
  expect(stored.some((bytes) => bytes.includes('erin'))).toBe(true);
  for (const secret of [password, ADMIN.password, 'a mistake', 'her: secret', 'eyJhbGci']) {
    expect(
      [Buffer.from(weir.output()), ...stored].some((bytes) => bytes.includes(secret)),
      secret,
    ).toBe(false);
  }
});
