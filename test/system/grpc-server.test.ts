import { once } from 'node:events';
import { connect } from 'node:http2';
import { Client, credentials, makeGenericClientConstructor, status } from '@grpc/grpc-js';
import { service as healthService } from 'grpc-health-check';
import { expect, onTestFinished, test } from 'vitest';
import { CALL_WINDOW_BYTES, MAX_PARTIAL_REQUEST_BYTES, MAX_REQUEST_BYTES } from '#gateway/grpc/limits';
import {
  EARLIEST,
  SERVICES,
  failureOf,
  grpcApi,
  newTopic,
  readAll,
  recordsOf,
  startMember,
  stepping,
} from '../support/grpc.ts';
import { eventually } from '../support/kafka-requests.ts';
import { runClient } from '../support/kafka-tools.ts';
import { describeWith } from '../support/programs-suite.ts';
import { program } from '../support/programs.ts';
import { runningWeir } from '../support/system.ts';

async function served() {
  const weir = await runningWeir();
  const api = grpcApi(weir.ports.grpc);
  onTestFinished(api.close);
  return { weir, api, address: `127.0.0.1:${weir.ports.grpc}` };
}

test('a stop fails health checks, ends every kind of stream as UNAVAILABLE, and keeps what it answered', async () => {
  const { weir, api, address } = await served();
  const [topic, idle] = await Promise.all([newTopic(api), newTopic(api)]);
  await api.createSubscription({ name: idle, topic: idle, from: EARLIEST });
  const health = new (makeGenericClientConstructor(healthService, 'Health'))(address, credentials.createInsecure());
  onTestFinished(() => health.close());
  const statuses = [];
  const watch = health.Watch({ service: '' }).on('data', (answer) => statuses.push(answer.status));
  const watchEnded = once(watch, 'error');

  const reading = stepping(api.read({ topic: idle, follow: true }));
  const receiving = stepping(api.receiveStream());
  receiving.send({ start: { subscription: idle }, credit: 1 });
  const silent = stepping(api.consume());
  const member = startMember(api, { group: idle, topics: [idle] });
  const polling = api.receive({ subscription: idle, waitMs: 600_000 });
  const publishing = stepping(api.publishStream());
  const publish = () => publishing.send({ batch: { topic, records: recordsOf(['a']) } });
  publish();
  await Promise.all([reading.next(), receiving.next(), publishing.next()]);
  await eventually(() => [member.partitions, statuses]).toEqual([[0], ['SERVING']]);

  const stopped = weir.stop();
  let answered = 1;
  const flow = async () => {
    for (publish(), publish(); await publishing.next(); publish()) answered++;
  };
  const ends = [flow(), reading.next(), receiving.next(), silent.next(), member.ended].map(failureOf);
  for (const end of await Promise.all(ends)) expect(end).toMatchObject({ status: 'UNAVAILABLE', kind: 'retriable' });
  expect((await polling).deliveries).toEqual([]);
  expect(await watchEnded).toMatchObject([{ code: status.UNAVAILABLE }]);
  expect(statuses.slice(0, 2)).toEqual(['SERVING', 'NOT_SERVING']);
  await stopped;

  await weir.start();
  await eventually(async () => (await readAll(api, topic)).length).toBe(answered);
  expect((await api.describeGroup({ group: idle })).members).toEqual([]);
});

test('requests that are unreadable, too large or too many-parted are refused, and the broker goes on', async () => {
  const { api, address } = await served();
  const client = new Client(address, credentials.createInsecure());
  onTestFinished(() => client.close());
  const same = (bytes) => bytes;
  const publish = (bytes: Buffer) =>
    new Promise((resolve) => client.makeUnaryRequest('/weir.v1.PublishService/Publish', same, same, bytes, resolve));
  const refusal = (code, text) => ({ code, details: expect.stringContaining(text) });
  expect(await publish(Buffer.from('0a7f', 'hex'))).toMatchObject(refusal(status.INVALID_ARGUMENT, 'cut short'));
  expect(await publish(Buffer.alloc(1_200_000, '1200', 'hex'))).toMatchObject(
    refusal(status.INVALID_ARGUMENT, '500000 items'),
  );
  expect(await publish(Buffer.alloc(MAX_REQUEST_BYTES + 1))).toMatchObject(
    refusal(status.RESOURCE_EXHAUSTED, 'larger than'),
  );
  expect(await failureOf(api.getSubscription({ name: '😀'.repeat(50_000) }))).toMatchObject({ kind: 'invalid' });

  // Every unary method, with nothing set, either answers or says what it lacks.
  const unary = SERVICES.flatMap(({ methods }) => methods).filter(({ methodKind }) => methodKind === 'unary');
  for (const { localName } of unary) {
    const kind = await api[localName]({}).then(
      () => 'invalid',
      (error) => error.kind,
    );
    expect({ localName, kind }).toEqual({ localName, kind: 'invalid' });
  }

  const session = connect(`http://${address}`);
  onTestFinished(() => session.destroy());
  expect(await once(session, 'remoteSettings')).toMatchObject([{ initialWindowSize: CALL_WINDOW_BYTES }]);
});

test('requests that never end are bounded together, and keep no other out', async () => {
  const { weir, api, address } = await served();
  const heldBytes = async () => {
    const text = await (await fetch(`http://127.0.0.1:${weir.ports.http}/metrics`)).text();
    return Number(/^weir_grpc_partial_request_bytes (\S+)/m.exec(text)[1]);
  };
  const session = connect(`http://${address}`);
  onTestFinished(() => session.destroy());
  const unfinished = Buffer.alloc(MAX_REQUEST_BYTES);
  unfinished.writeUInt32BE(MAX_REQUEST_BYTES, 1);
  const paths = ['/grpc.health.v1.Health/Check', '/weir.v1.PublishService/PublishStream'];
  const statuses = [];
  for (let at = 0; at < 3 + MAX_PARTIAL_REQUEST_BYTES / MAX_REQUEST_BYTES; at++) {
    const path = paths[at] ?? '/weir.v1.PublishService/Publish';
    const stream = session.request({ ':method': 'POST', ':path': path, 'content-type': 'application/grpc' });
    stream.on('error', () => {}).on('response', (headers) => (statuses[at] = Number(headers['grpc-status'])));
    await new Promise((resolve) => stream.write(unfinished, resolve));
  }
  await eventually(() => statuses.slice(0, 3)).toEqual(Array(3).fill(status.UNAVAILABLE));
  expect(await heldBytes()).toSatisfy((bytes) => bytes > MAX_REQUEST_BYTES && bytes <= MAX_PARTIAL_REQUEST_BYTES);

  const topic = await newTopic(api);
  await api.publish({ topic, records: recordsOf(Array(30).fill('x'.repeat(500_000))) });
  expect(await readAll(api, topic)).toHaveLength(30);
  session.destroy();
  await eventually(heldBytes).toBe(0);
});

await describeWith(['grpcurl'], 'reflection', () => {
  test('lets grpcurl list the services, check health, and tell an empty key from none', async () => {
    const { address } = await served();
    const command = await program('grpcurl');
    const grpcurl = (...args) => runClient(command, ['-plaintext', ...args]);
    const call = (name, request) => grpcurl('-d', JSON.stringify(request), address, name);
    const names = ['grpc.health.v1.Health', ...SERVICES.map(({ typeName }) => typeName)];
    expect((await grpcurl(address, 'list')).split('\n')).toEqual(expect.arrayContaining(names));
    expect(await call('grpc.health.v1.Health/Check', { service: 'weir.v1.QueueService' })).toContain('"SERVING"');
    expect(await grpcurl(address, 'describe', 'weir.v1.NewRecord')).toContain('optional bytes key = 1;');
    await call('weir.v1.PublishService/Publish', { topic: 't', createTopic: true, records: [{ key: '' }, {}] });
    expect((await call('weir.v1.StreamService/Read', { topic: 't' })).match(/"key": ""/g)).toHaveLength(1);
  });
});
