import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { freePort } from '#cli/programs/ports';
import type { Socket } from '#runtime/network';
import { nodeNetwork } from '#runtime/node/network';
import { MiB } from '#runtime/sizes';
import { deferred } from '#runtime/waiting';

const ANY_PORT = { host: '127.0.0.1', port: 0 };
const never = new AbortController().signal;
const digest = (parts: Buffer[]) => createHash('sha1').update(Buffer.concat(parts)).digest('hex');

async function listen() {
  const accepted = deferred<Socket>();
  const listener = await nodeNetwork.listen(ANY_PORT, accepted.resolve);
  onTestFinished(() => listener.close());
  return { listener, accepted: accepted.promise };
}

async function pair() {
  const { listener, accepted } = await listen();
  const client = await nodeNetwork.connect(listener.address, never);
  const server = await accepted;
  onTestFinished(() => [client, server].forEach((socket) => socket.destroy()));
  return { listener, client, server };
}

function record(socket: Socket, onData = () => undefined) {
  const chunks: Buffer[] = [];
  const [closed, drained] = [deferred<Error | undefined>(), deferred()];
  const data = (chunk: Buffer) => {
    chunks.push(Buffer.from(chunk));
    onData();
  };
  socket.start({ data, drain: drained.resolve, close: closed.resolve });
  return { chunks, closed: closed.promise, drained: drained.promise };
}

test('bytes sent both ways at once arrive whole', async () => {
  const { client, server } = await pair();
  const [up, down] = [0, 1].map(() => [1, 3 * MiB, 0, 70_000, 5].map((size) => randomBytes(size)));
  const [atClient, atServer] = [record(client), record(server)];
  client.write(up);
  server.write(down);
  await expect.poll(() => digest(atClient.chunks)).toBe(digest(down));
  client.end();
  expect(await atServer.closed).toBeUndefined();
  expect(digest(atServer.chunks)).toBe(digest(up));
});

test('what arrives before the start, even the close, is kept for it', async () => {
  const { listener, accepted } = await listen();
  const client = connect(listener.address).end('early');
  await once(client, 'finish');
  const server = await accepted;
  expect(server.remote).toEqual({ host: '127.0.0.1', port: client.localPort });
  await new Promise((resolve) => setTimeout(resolve, 20));
  const seen = record(server);
  await seen.closed;
  expect(Buffer.concat(seen.chunks).toString()).toBe('early');
});

test.each(['client', 'server'])('a paused %s holds the writer back until it resumes', async (side) => {
  const { client, server } = await pair();
  const [reader, writer] = side === 'client' ? [client, server] : [server, client];
  let isHolding = true;
  const read = record(reader, () => void (isHolding && reader.pause()));
  const written = record(writer);
  let sentBytes = MiB;
  for (; writer.write([Buffer.alloc(MiB)]); sentBytes += MiB) expect(sentBytes).toBeLessThan(256 * MiB);
  await new Promise((resolve) => setTimeout(resolve, 30));
  expect(read.chunks).toHaveLength(1);
  isHolding = false;
  reader.resume();
  await written.drained;
  writer.end();
  await read.closed;
  expect(read.chunks.reduce((sum, chunk) => sum + chunk.length, 0)).toBe(sentBytes);
});

test('a reset is reported by close, and writing afterwards does no harm', async () => {
  const { listener, accepted } = await listen();
  const client = connect(listener.address);
  await once(client, 'connect');
  const server = await accepted;
  const seen = record(server);
  client.resetAndDestroy();
  expect(await seen.closed).toMatchObject({ code: 'ECONNRESET' });
  server.write([Buffer.alloc(1), Buffer.alloc(1)]);
  server.end();
});

test('closing a listener frees its port and leaves its sockets open', async () => {
  const { listener, client, server } = await pair();
  const taken = { kind: 'invalid', message: expect.stringContaining(`:${listener.address.port}: the port is in use`) };
  await expect(nodeNetwork.listen(listener.address, () => undefined)).rejects.toMatchObject(taken);
  await listener.close();
  await (await nodeNetwork.listen(listener.address, () => undefined)).close();
  const seen = record(server);
  client.write([Buffer.from('still here')]);
  await expect.poll(() => Buffer.concat(seen.chunks).toString()).toBe('still here');
});

test('a refused or abandoned connection is retriable', async () => {
  const nobody = { host: '127.0.0.1', port: await freePort() };
  await expect(nodeNetwork.connect(nobody, never)).rejects.toMatchObject({ kind: 'retriable' });
  const { listener } = await listen();
  await expect(nodeNetwork.connect(listener.address, AbortSignal.abort())).rejects.toMatchObject({ kind: 'retriable' });
});
