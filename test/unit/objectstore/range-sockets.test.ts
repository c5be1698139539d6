import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import nodeTls from 'node:tls';
import { expect, it, onTestFinished, vi } from 'vitest';
import { RangeSockets } from '#objectstore/range-sockets';
import { newAuthority } from '../../support/issuers.ts';

const object = randomBytes(3_000_000);
const never = new AbortController().signal;

function plainAnswer(first, last, extra = '') {
  const head = `HTTP/1.1 206 Partial\r\nContent-Length: ${last - first + 1}\r\nContent-Range: bytes ${first}-${last}/${object.length}\r\n${extra}\r\n`;
  return Buffer.concat([Buffer.from(head), object.subarray(first, last + 1)]);
}

async function serve(answer = (socket, first, last) => socket.write(plainAnswer(first, last)), { tls, limits } = {}) {
  const connections = [];
  const accept = (socket) => {
    connections.push(socket.setNoDelay().on('error', () => {}));
    socket.on('data', (request) => answer(socket, .../bytes=(\d+)-(\d+)/.exec(request).slice(1).map(Number)));
  };
  const server = tls ? nodeTls.createServer(tls, accept) : createServer(accept);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const sockets = new RangeSockets({ maxIdle: 2, connectTimeoutMs: 20_000, silenceTimeoutMs: 20_000, ...limits });
  onTestFinished(() => {
    sockets.close();
    server.close();
  });
  const origin = { host: '127.0.0.1', port: server.address().port, isSecure: Boolean(tls) };
  const get = (position, target, signal = never) =>
    sockets.get({ origin, head: 'GET /a HTTP/1.1\r\nhost: a\r\n' }, position, target, signal);
  async function expectRange(position, sizeBytes) {
    const around = Buffer.alloc(sizeBytes + 2, '#');
    expect(await get(position, around.subarray(1, -1))).toEqual({ kind: 'filled' });
    const expected = Buffer.concat([
      Buffer.from('#'),
      object.subarray(position, position + sizeBytes),
      Buffer.from('#'),
    ]);
    expect(around.equals(expected)).toBe(true);
  }
  return { connections, get, expectRange };
}

it('reads ranges of any size on one connection, and keeps few idle ones', async () => {
  const { connections, expectRange } = await serve();
  for (const sizeBytes of [1, 8000, 8192, 2_500_000, 5]) await expectRange(77, sizeBytes);
  expect(connections).toHaveLength(1);
  await Promise.all([1, 2, 3, 4, 5].map((position) => expectRange(position, 100_000)));
  await expect.poll(() => connections.filter(({ closed }) => !closed).length, { interval: 5 }).toBe(2);
});

it('reads an answer that comes a few bytes at a time', async () => {
  const { expectRange } = await serve(async (socket, first, last) => {
    const answer = plainAnswer(first, last);
    for (let at = 0; at < answer.length; at += 3) await sleep(1, socket.write(answer.subarray(at, at + 3)));
  });
  for (const sizeBytes of [10, 11, 12]) await expectRange(0, sizeBytes);
});

it.each([
  ['another range', plainAnswer(1, 10), { status: 206, hasLength: true }],
  ['more than its length', Buffer.concat([plainAnswer(0, 9), object.subarray(0, 1)]), { status: 206 }],
  ['a chunked body', plainAnswer(0, 9, 'Transfer-Encoding: chunked\r\n'), { status: 206, hasLength: false }],
  ['an error of the same length', 'HTTP/1.1 404 No\r\ncontent-length: 10\r\n\r\n0123456789', { status: 404 }],
  ['an endless head', `HTTP/1.1 206 Partial\r\nx: ${'x'.repeat(9000)}`, { status: 0 }],
])('takes nothing from %s', async (_, answer, outcome) => {
  const { get } = await serve((socket) => socket.write(answer));
  const target = Buffer.alloc(10);
  expect(await get(0, target)).toMatchObject({ kind: 'other', ...outcome });
  expect(target).toEqual(Buffer.alloc(10));
});

it('tells a kept connection that was closed from a failure, and heeds Connection: close', async () => {
  const script = ['plain', 'hang up', 'hang up', 'last', 'plain'];
  const { connections, get, expectRange } = await serve((socket, first, last) => {
    const step = script.shift();
    if (step === 'hang up') socket.end();
    else socket.write(plainAnswer(first, last, step === 'last' ? 'Connection: close\r\n' : ''));
  });
  await expectRange(0, 10);
  expect(await get(0, Buffer.alloc(10))).toEqual({ kind: 'stale' });
  await expect(get(0, Buffer.alloc(10))).rejects.toThrow('cut short');
  await expectRange(0, 10);
  await expectRange(0, 10);
  expect(connections).toHaveLength(4);
});

it('gives up on silence', async () => {
  const { get } = await serve(() => {}, { limits: { silenceTimeoutMs: 20 } });
  await expect(get(0, Buffer.alloc(10))).rejects.toThrow('no answer in 20 ms');
});

it('leaves the buffer alone once it has been aborted', async () => {
  const answer = plainAnswer(0, 9);
  const { connections, get } = await serve((socket) => socket.write(answer.subarray(0, -5)));
  const controller = new AbortController();
  const target = Buffer.alloc(10);
  const reading = get(0, target, controller.signal);
  await vi.waitUntil(() => target.includes(object.subarray(0, 5)), { interval: 2, timeout: 10_000 });
  connections[0].write(answer.subarray(-5));
  controller.abort();
  await expect(reading).rejects.toThrow('ended');
  await new Promise((resolve) => connections[0].on('close', resolve));
  expect(target.subarray(5)).toEqual(Buffer.alloc(5));
});

it('reads over TLS from a store whose certificate is trusted and names it', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'weir-ranges-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const { ca, issue } = newAuthority(folder);
  const store = await serve(undefined, { tls: issue('store') });
  const impostor = await serve(undefined, { tls: issue('other', 'DNS:other.test') });
  await expect(store.get(0, Buffer.alloc(10))).rejects.toThrow(/unable to verify/);
  const { createSecureContext } = nodeTls;
  vi.spyOn(nodeTls, 'createSecureContext').mockImplementation((options) => createSecureContext({ ...options, ca }));
  await expect(impostor.get(0, Buffer.alloc(10))).rejects.toThrow(/does not match/);
  for (const sizeBytes of [1, 20_000, 2_500_000, 5]) await store.expectRange(77, sizeBytes);
  expect(store.connections).toHaveLength(1);
});
