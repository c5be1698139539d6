import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { runDrill } from '#drills/run';
import { parseProperties, settingsFrom } from '#migrate/kafka/properties';
import { Source } from '#migrate/kafka/source';
import { producerIdOf, recordCountOf } from '#protocol/batch-header';
import { ADMIN, AUTH_ARGS, basicHeader, connectKafkaAs } from '../support/auth.ts';
import { IS_FULL, wireTo } from '../support/cluster.ts';
import { drillPrograms, expectPassed } from '../support/drills.ts';
import { grpcApi } from '../support/grpc.ts';
import { commit, fetchOffset, untilCoordinating } from '../support/kafka-groups.ts';
import {
  EARLIEST,
  LATEST,
  batchOf,
  batchesIn,
  createTopic,
  deleteRecords,
  deleteTopic,
  eventually,
  fetchPartition,
  fetchValues,
  listOffset,
  produce,
  produceValues,
  retry,
  valuesIn,
} from '../support/kafka-requests.ts';
import { TransactionalProducer, committedValues } from '../support/kafka-transactions.ts';
import {
  KEY_PASSWORD,
  PASSWORD,
  STORE_PASSWORD,
  inlined,
  newIdentity,
  startSourceKafka,
} from '../support/migration.ts';
import { program } from '../support/programs.ts';
import { describeWith } from '../support/programs-suite.ts';
import { runningWeir, scratchFolder } from '../support/system.ts';
import { WeirProcess, startWeir } from '../support/weir.ts';

await describeWith(['kafka', 'kafka-jars', 'minio', 'etcd'], 'migration from Apache Kafka', () => {
  let kafka, weir, theirs, ours, api;

  beforeAll(async () => {
    [kafka, weir] = await Promise.all([startSourceKafka(), startWeir({ args: AUTH_ARGS })]);
    [theirs, ours] = [kafka.wire, await connectKafkaAs(weir.bootstrap, ADMIN)];
    api = grpcApi(weir.ports.grpc, ADMIN);
    await untilCoordinating(theirs);
  });

  afterAll(async () => {
    ours?.close();
    api?.close();
    await Promise.all([kafka?.close(), weir?.dispose()]);
  });

  function launch(...args: string[]) {
    const env = {
      WEIR_SERVER: `127.0.0.1:${weir.ports.grpc}`,
      WEIR_USER: ADMIN.username,
      WEIR_PASSWORD: ADMIN.password,
    };
    const process = new WeirProcess(['migrate', ...args, '--source', kafka.bootstrap], { env });
    onTestFinished(() => void process.child.kill('SIGKILL'));
    return process;
  }

  async function migrate(...args: string[]) {
    const { code, stdout, stderr } = await launch(...args, '--json').exited;
    expect(code, stderr).toBe(0);
    return JSON.parse(stdout);
  }

  async function refusalOf(...args: string[]) {
    const { code, stderr } = await launch(...args).exited;
    expect(code, stderr).toBe(1);
    return stderr;
  }

  const onWeir = async ({ name }) => ({ name, topicId: (await api.describeTopic({ name })).topic.id });
  const cutover = (topic) => ['cutover', topic.name, '--quiet', '1ms'];

  test('offsets, aborts, positions and ACLs come in, and what Weir took goes back with translated positions', async () => {
    const topic = await createTopic(theirs, { configs: { 'retention.ms': '-1', 'segment.bytes': '2000000' } });
    const emptied = await createTopic(theirs);
    await produceValues(theirs, emptied, ['gone', 'too']);
    await deleteRecords(theirs, emptied, 2);
    await produceValues(theirs, topic, ['a', 'b', 'c']);
    await deleteRecords(theirs, topic, 2);
    const producer = new TransactionalProducer(theirs);
    await producer.start();
    await producer.send(topic, ['aborted']);
    await producer.finish('abort');
    await producer.send(topic, ['d']);
    await commit(theirs, 'readers', topic, { committedOffset: 3, committedLeaderEpoch: 0, committedMetadata: 'note' });
    const acl = {
      resourceType: 2,
      resourcePatternType: 3,
      principal: 'User:ann',
      host: '*',
      operation: 3,
      permissionType: 3,
    };
    await theirs.call('CreateAcls', {
      creations: [topic.name, 'other'].map((resourceName) => ({ ...acl, resourceName })),
    });

    const plan = await retry(async () => {
      const found = await migrate('plan', topic.name);
      expect(found.acls).toMatchObject([{ principal: 'User:ann', operation: 'read', resourceName: topic.name }]);
      return found;
    });
    expect(plan.topics).toEqual([
      {
        topic: topic.name,
        partitions: 1,
        offsets: 4,
        sizeBytes: expect.any(Number),
        configs: { 'retention.ms': '-1' },
      },
    ]);
    expect(plan.groups).toMatchObject([{ group: 'readers', members: 0 }]);
    expect(plan.notCarried[0]).toMatch(/segment.bytes=2000000/);

    await migrate('start', topic.name, emptied.name, '--once');
    const copy = await onWeir(topic);
    expect((await api.listAcls({})).acls).toMatchObject([{ principal: 'User:ann', resourceName: topic.name }]);
    expect(await listOffset(ours, copy, EARLIEST)).toMatchObject({ offset: 2 });
    for (const end of [EARLIEST, LATEST]) expect(await listOffset(ours, emptied, end)).toMatchObject({ offset: 2 });
    expect(await fetchOffset(ours, 'readers', copy)).toMatchObject({
      committedOffset: 3,
      committedLeaderEpoch: -1,
      metadata: 'note',
    });
    expect(await produce(ours, copy, batchOf(['early']))).toMatchObject({ error: 'INVALID_REQUEST' });
    const [open] = batchesIn((await fetchPartition(ours, copy, { fetchOffset: 5 })).records);
    expect(producerIdOf(open)).toBe(2 ** 51 + producer.producerId);
    expect(await refusalOf(...cutover(topic))).toMatch(/a transaction is open on Kafka .* at offset 5/);

    await producer.finish('commit');
    expect(await refusalOf(...cutover(topic))).toMatch(/is 1 offset behind Kafka/);
    await migrate('start', topic.name, '--once');
    await commit(theirs, 'readers', topic, { committedOffset: 2 });
    expect(await migrate(...cutover(topic), emptied.name)).toContainEqual(
      expect.objectContaining({ endOffsets: [7], groups: ['readers'] }),
    );
    expect(await fetchOffset(ours, 'readers', copy)).toMatchObject({ committedOffset: 2 });
    expect(await committedValues(ours, copy, { fetchOffset: 3 })).toEqual(['d']);
    expect(await produceValues(ours, await onWeir(emptied), ['new'])).toMatchObject({ baseOffset: 2 });

    const local = new TransactionalProducer(ours);
    await local.start();
    await local.send(copy, ['aborted']);
    await local.finish('abort');
    expect(await produceValues(ours, copy, ['e', 'f', 'g'])).toMatchObject({ baseOffset: 9 });
    await commit(ours, 'readers', copy, { committedOffset: 11 });
    // What a rollback leaves that is killed after its first record.
    await api.advanceImport({ topic: topic.name, stage: 3, sourceEndOffsets: [7] });
    await produceValues(theirs, topic, ['e']);
    expect(await migrate('rollback', topic.name)).toMatchObject([{ records: 3 }]);
    expect(await fetchValues(theirs, topic, { fetchOffset: 7 })).toEqual(['e', 'f', 'g']);
    expect(await fetchOffset(theirs, 'readers', topic)).toMatchObject({ committedOffset: 9 });

    await produceValues(theirs, emptied, ['stray']);
    expect(await refusalOf('verify', emptied.name)).toMatch(/differ in 1 topic/);
    expect(await refusalOf('rollback', emptied.name)).toMatch(/1 offset on Kafka from after the cutover/);
    await migrate('rollback', emptied.name, '--skip-strays');
    expect(await fetchValues(theirs, emptied, { fetchOffset: 2 })).toEqual(['stray', 'new']);
  });

  test('the gaps of a compacted topic are kept', async () => {
    const configs = { 'cleanup.policy': 'compact', 'segment.ms': '1', 'min.cleanable.dirty.ratio': '0' };
    const topic = await createTopic(theirs, { configs });
    await produceValues(theirs, topic, ['old', 'kept', 'old'], { keys: ['a', 'b', 'a'] });
    const first = async (wire, of) => batchesIn((await fetchPartition(wire, of)).records)[0];
    await eventually(async () => {
      await produceValues(theirs, topic, ['new'], { keys: ['a'] });
      return recordCountOf(await first(theirs, topic));
    }).toBe(1);
    await migrate('start', topic.name, '--once');
    expect(valuesIn({ records: await first(ours, await onWeir(topic)) })).toEqual(['kept']);
    expect((await listOffset(ours, topic, LATEST)).offset).toBe((await listOffset(theirs, topic, LATEST)).offset);
    expect(await migrate('verify', topic.name)).toMatchObject([{ differenceCount: 0, pendingOffsets: 0 }]);
  });

  /** A topic with `count` batches, each of one record of 10 kB. */
  async function topicOfBatches(count: number) {
    const topic = await createTopic(theirs);
    for (let at = 0; at < count; at++) await produceValues(theirs, topic, [String(at).padEnd(10_000)]);
    return topic;
  }

  test('a throttled copy takes the time that its bytes need', async () => {
    const topic = await topicOfBatches(25);
    const { copiedBytes, copyingMs } = await migrate('start', topic.name, '--once', '--throttle', '200KB/s');
    expect(copiedBytes).toBeGreaterThan(250_000);
    // The last fetch, of a quarter of a second's bytes, is not waited out. A slow machine cannot fail a lower bound.
    expect(copyingMs).toBeGreaterThan(950);
  });

  test('a topic that was recreated, overtaken, cut or is taken stops, and the others go on', async () => {
    const topics = [];
    for (let count = 0; count < 6; count++) topics.push(await createTopic(theirs));
    const [recreated, overtaken, cut, regrown, taken, sound] = topics;
    for (const topic of topics) await produceValues(theirs, topic, ['a']);
    await api.createTopic({ name: taken.name });
    await migrate('start', ...topics.filter((topic) => topic !== taken).map(({ name }) => name), '--once');
    await deleteTopic(theirs, { name: recreated.name });
    await retry(() => createTopic(theirs, { name: recreated.name }));
    await produceValues(theirs, overtaken, ['b', 'c']);
    await deleteRecords(theirs, overtaken, 2);
    // Weir is given what the source would have held before an unclean election.
    for (const { name } of [cut, regrown]) {
      await api.importBatches({
        partitions: [{ topic: name, fromOffset: 1, batches: batchOf(['lost'], { baseOffset: 1 }) }],
      });
    }
    await produceValues(theirs, regrown, ['other']);
    await produceValues(theirs, regrown, ['more']);

    const copier = launch('start', ...topics.map(({ name }) => name));
    await eventually(() => copier.stderr.match(/has stopped/g)?.length).toBe(5);
    expect(copier.stderr).toContain(`${recreated.name} was deleted and recreated on Kafka`);
    expect(copier.stderr).toContain(
      `retention overtook the copy of ${overtaken.name}-0: Kafka has dropped offsets 1 to 1`,
    );
    expect(copier.stderr).toContain(`${cut.name}-0 was truncated on Kafka: it ends at 1, and was copied up to 2`);
    expect(copier.stderr).toContain(`${regrown.name}-0 was truncated on Kafka and has grown again`);
    expect(copier.stderr).toContain(`Weir has a topic ${taken.name} already`);
    expect(await fetchValues(ours, await onWeir(regrown))).toEqual(['a', 'lost']);
    expect((await launch('verify', regrown.name).exited).stdout).toContain('offset 1 differs in its value');

    await theirs.call('CreatePartitions', {
      topics: [{ name: sound.name, count: 2, assignments: null }],
      timeoutMs: 30_000,
    });
    await retry(() => produceValues(theirs, sound, ['late'], { partition: 1 }));
    const copy = await onWeir(sound);
    await eventually(() => fetchValues(ours, copy, { partition: 1 })).toEqual(['late']);
    expect(await copier.signal('SIGTERM')).toMatchObject({ code: 1 });
  });

  test('a registry’s schemas keep their ids, versions and references', async () => {
    const origin = await runningWeir();
    const ask = async ({ httpUrl }, method: string, path: string, body?) => {
      const headers = { 'content-type': 'application/json', ...(httpUrl === weir.httpUrl && basicHeader(ADMIN)) };
      return (
        await fetch(`${httpUrl}/registry${path}`, { method, headers, body: body && JSON.stringify(body) })
      ).json();
    };
    const record = (name: string, fields) => JSON.stringify({ type: 'record', name, fields });
    await ask(origin, 'PUT', '/mode', { mode: 'IMPORT' });
    await ask(origin, 'POST', '/subjects/shared/versions', { schema: record('Money', []), id: 41, version: 3 });
    const references = [{ name: 'Money', subject: 'shared', version: 3 }];
    const schema = record('Order', [{ name: 'sum', type: 'Money' }]);
    await ask(origin, 'POST', '/subjects/orders-value/versions', { schema, references, id: 77, version: 1 });
    const topic = await createTopic(theirs);
    const registries = ['--source-registry', `${origin.httpUrl}/registry`, '--registry', `${weir.httpUrl}/registry`];
    await migrate('start', topic.name, '--once', ...registries);
    expect(await ask(weir, 'GET', '/subjects/orders-value/versions/1')).toMatchObject({ id: 77, references });
    expect(
      (
        await ask(weir, 'POST', '/subjects/shared/versions', {
          schema: record('Money', [{ name: 'n', type: 'int', default: 0 }]),
        })
      ).id,
    ).toBeGreaterThan(77);
  });

  describe('client.properties', () => {
    async function layoutBy(protocol: 'SSL' | 'SASL_SSL', ...lines: string[]) {
      const text = [
        `security.protocol=${protocol}`,
        `bootstrap.servers=127.0.0.1:${kafka.listeners[protocol]}`,
        ...lines,
      ].join('\r\n');
      const source = new Source(settingsFrom(parseProperties(Buffer.from(text))));
      const layout = await source.layout([]).finally(() => source.close());
      return layout.brokers[0].port === kafka.listeners[protocol];
    }
    const store = (role: string, file: string) => [
      `ssl.${role}.location=${join(kafka.folder, file)}`,
      `ssl.${role}.password=${STORE_PASSWORD}`,
    ];
    const trust = () => `ssl.ca.location=${join(kafka.folder, 'ca.pem')}`;
    const jaas = (password: string) =>
      `sasl.jaas.config=Module required \\\r\n  username="mover" \\\r\n  password='${password}';`;

    test('PKCS12, JKS and PEM stores sign in by mutual TLS', async () => {
      const keyPassword = `ssl.key.password=${KEY_PASSWORD}`;
      const [key, cert] = [kafka.identity.lockedKey, kafka.identity.cert].map(inlined);
      expect(await layoutBy('SSL', ...store('truststore', 'trust.p12'), ...store('keystore', 'key.p12'))).toBe(true);
      expect(
        await layoutBy('SSL', ...store('truststore', 'key.jks'), ...store('keystore', 'key.jks'), keyPassword),
      ).toBe(true);
      const pem = [
        `ssl.truststore.certificates=${cert}`,
        `ssl.keystore.certificate.chain=${cert}`,
        `ssl.keystore.key=${key}`,
      ];
      expect(await layoutBy('SSL', ...pem, keyPassword)).toBe(true);
      await expect(layoutBy('SSL', `ssl.truststore.certificates=${inlined(newIdentity().cert)}`)).rejects.toThrow(
        /TLS with Kafka .* failed/,
      );
      await expect(layoutBy('SSL', ...store('truststore', 'trust.p12'), 'ssl.truststore.password=x')).rejects.toThrow(
        /ssl.truststore.location.*password/i,
      );
    });

    test.for([
      ['PLAIN', 'plain-secret'],
      ['SCRAM-SHA-256', PASSWORD],
      ['SCRAM-SHA-512', PASSWORD],
    ])('%s signs in, and a wrong password is told', async ([mechanism, password]) => {
      await retry(async () =>
        expect(await layoutBy('SASL_SSL', trust(), `sasl.mechanism=${mechanism}`, jaas(password))).toBe(true),
      );
      await expect(layoutBy('SASL_SSL', trust(), `sasl.mechanism=${mechanism}`, jaas('wrong'))).rejects.toThrow(
        /SASL_AUTHENTICATION_FAILED/,
      );
    });

    test('OAUTHBEARER takes its token from a file or an endpoint', async () => {
      const claims = {
        sub: 'mover',
        iat: Math.floor(Date.now() / 1000) - 60,
        exp: Math.floor(Date.now() / 1000) + 3600,
      };
      const token = `${[{ alg: 'none' }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.')}.`;
      const issuer = createServer((request, response) =>
        response.end(
          JSON.stringify(
            request.headers.authorization === `Basic ${btoa('app:secret')}` ? { access_token: token } : {},
          ),
        ),
      );
      await new Promise<void>((resolve) => issuer.listen(0, '127.0.0.1', resolve));
      onTestFinished(() => void issuer.close());
      await writeFile(join(kafka.folder, 'token'), `${token}\n`);
      for (const url of [`file://${kafka.folder}/token`, `http://127.0.0.1:${issuer.address().port}/token`]) {
        const lines = [
          `sasl.oauthbearer.token.endpoint.url=${url}`,
          'sasl.jaas.config=Module required clientId="app" clientSecret="secret";',
        ];
        expect(await layoutBy('SASL_SSL', trust(), 'sasl.mechanism=OAUTHBEARER', ...lines)).toBe(true);
      }
    });
  });

  test('the drill passes', { timeout: 600_000 }, async () => {
    const { classpath } = await program('kafka-jars');
    const programs = { ...(await drillPrograms()), kafka: { bootstrap: kafka.bootstrap, classpath } };
    const result = await runDrill('migration', { quick: true, out: await scratchFolder() }, { programs });
    expectPassed(result);
  });

  // This one is last, since it ends the connection that the others share.
  test.runIf(IS_FULL)('a copy goes on without a gap or a duplicate after kill -9 of Kafka', async () => {
    const topic = await topicOfBatches(300);
    const copier = launch('start', topic.name, '--throttle', '500KB/s');
    const copied = async () => (await listOffset(ours, topic, LATEST)).offset;
    await eventually(copied).toBeGreaterThan(0);
    await kafka.node.kill();
    await eventually(() => copier.stderr).toMatch(/Kafka at .*; trying again/);
    expect(await copied()).toBeLessThan(300);

    await kafka.node.start();
    const again = await wireTo(kafka);
    await retry(() => produceValues(again, topic, ['after']));
    await eventually(copied).toBe(301);
    expect(await migrate('verify', topic.name)).toMatchObject([
      { equalRecords: 301, differenceCount: 0, pendingOffsets: 0 },
    ]);
    expect(await copier.signal('SIGTERM')).toMatchObject({ code: 0 });
  });
});
