import { request } from 'node:http';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { MAX_BODY_BYTES, MAX_BODY_DEPTH } from '#gateway/http/body';
import { jsonReply } from '#gateway/http/routes';
import { serveHttp } from '#gateway/http/server';
import { corrupt, invalid, retriable } from '#runtime/errors';
import { nodeLogger } from '#runtime/node/log';
import { World } from '../../simulation/world/world.ts';
import { startSimulatedBroker } from '../../support/simulated-broker.ts';

const ERRORS = {
  denied: invalid('TOPIC_AUTHORIZATION_FAILED', 'denied'),
  absent: retriable('UNKNOWN_TOPIC_OR_PARTITION', 'absent'),
  wrong: invalid('INVALID_REQUEST', 'wrong'),
  moving: retriable('NOT_COORDINATOR', 'moving'),
  damaged: corrupt('damaged'),
  bug: new TypeError('a secret'),
};

function section(prefix, hosts) {
  const echo = async ({ params, query, principal, json }) =>
    jsonReply({ params, q: query.get('q'), who: principal.name, body: await json() });
  const routes = [
    { method: 'GET', path: `${prefix}/fail/:how`, handle: ({ params }) => Promise.reject(ERRORS[params.how]) },
    ...['GET', 'POST'].map((method) => ({ method, path: `${prefix}/echo/:name`, handle: echo })),
  ];
  return { prefix, hosts, routes: async () => routes, refusal: (failure) => jsonReply(failure, failure.status) };
}

let gateway;
let whileStarting;

/** Not `fetch`, which would choose the Host and Sec-Fetch headers itself. */
function call(path, { body = undefined, ...headers } = {}) {
  const method = body === undefined ? 'GET' : 'POST';
  return new Promise((resolve, reject) => {
    request({ ...gateway.address, path, method, headers, agent: false }, async (reply) => {
      const text = Buffer.concat(await reply.toArray()).toString();
      resolve({ status: reply.statusCode, ...(text.startsWith('{') && JSON.parse(text)) });
    })
      .on('error', reject)
      .end(body);
  });
}
const statusOf = async (path, options?) => (await call(path, options)).status;

beforeAll(async () => {
  gateway = await serveHttp({
    address: { host: '127.0.0.1', port: 0 },
    vitals: { phase: () => 'ready' },
    log: nodeLogger('silent'),
    hostNames: ['Weir.example.com'],
    sections: [section('/page', 'known'), section('/tool', 'any')],
  });
  whileStarting = await call('/page/echo/a');
  const world = new World(1);
  await world.run(async () => gateway.attach((await startSimulatedBroker(world)).broker));
});
afterAll(() => gateway.close());

test('a section waits for the broker', () => {
  expect(whileStarting).toEqual({ status: 503, message: 'the broker is starting' });
});

test('a route gets its parameters decoded, its principal and its body', async () => {
  expect(await call('/page/echo/a%2Fb%20%C3%A9/?q=x%26y', { body: '\uFEFF{"a":[1]}\r\n' })).toEqual({
    status: 200,
    params: { name: 'a/b é' },
    q: 'x&y',
    who: 'User:ANONYMOUS',
    body: { a: [1] },
  });
  for (const path of ['/page/echo/', '/page/echo/%', '/page/echo/a/b', '/pages/echo/a'])
    expect(await statusOf(path), path).toBe(404);
  expect(await statusOf('/page/fail/bug', { body: '' })).toBe(405);
});

test('a body is bounded in size and depth, and must be JSON', async () => {
  const nested = (depth) => '['.repeat(depth) + ']'.repeat(depth);
  const send = (body, headers = {}) => statusOf('/tool/echo/a', { body, connection: 'keep-alive', ...headers });
  expect(await send(JSON.stringify('x'.repeat(MAX_BODY_BYTES - 2)))).toBe(200);
  expect(await send(' '.repeat(MAX_BODY_BYTES + 1))).toBe(413);
  expect(await send(' '.repeat(2 * MAX_BODY_BYTES), { 'transfer-encoding': 'chunked' })).toBe(413);
  expect(await send(nested(MAX_BODY_DEPTH))).toBe(200);
  expect(await send(JSON.stringify(`\\"${nested(1000)}`))).toBe(200);
  for (const bad of [nested(MAX_BODY_DEPTH + 1), '{"a":', Buffer.from([0x22, 0xff, 0x22])])
    expect(await send(bad)).toBe(400);
});

test("the broker's errors get their statuses, and a bug's words stay in the log", async () => {
  const replies = await Promise.all(Object.keys(ERRORS).map((how) => call(`/page/fail/${how}`)));
  expect(replies.map(({ status, message }) => `${status} ${message}`)).toEqual([
    '403 denied',
    '404 absent',
    '400 wrong',
    '503 moving',
    '500 damaged',
    '500 internal error; see the log',
  ]);
});

test.each([
  [200, '/page', { host: 'localhost:8080' }],
  [200, '/page', { host: '[::1]:9090' }],
  [200, '/page', { host: 'weir-0.weir.prod.svc.cluster.local:9090' }],
  [200, '/page', { host: 'weir.EXAMPLE.com.' }],
  [403, '/page', { host: 'other.example' }],
  [403, '/page', { host: 'localhost.other.example' }],
  [403, '/page', { host: 'weir.example.com.other.example' }],
  [200, '/tool', { host: 'other.example', body: '' }],
  [403, '/tool', { host: 'other.example', origin: 'http://other.example', body: '' }],
  [200, '/tool', { host: 'weir:9090', origin: 'http://weir:9090', body: '' }],
  [403, '/tool', { host: 'weir:9090', origin: 'http://weir:3000', body: '' }],
  [403, '/tool', { origin: 'null', body: '' }],
  [200, '/page', { origin: 'https://behind-a-proxy.example', 'sec-fetch-site': 'same-origin', body: '' }],
  [403, '/page', { 'sec-fetch-site': 'same-site', 'sec-fetch-dest': 'empty' }],
  [403, '/page', { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'iframe' }],
  [200, '/page', { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'document' }],
  [403, '/page', { 'sec-fetch-site': 'cross-site', 'sec-fetch-dest': 'document', origin: 'null', body: '' }],
])('%i for %s with %j', async (status, prefix, options) => {
  expect(await statusOf(`${prefix}/echo/a`, options)).toBe(status);
});
