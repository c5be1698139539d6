import { Histogram, Registry } from 'prom-client';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { serveHttp } from '#gateway/http/server';
import { nodeLogger } from '#runtime/node/log';
import { NodeMetrics } from '#runtime/node/metrics';

const metrics = new NodeMetrics();
let phase = 'starting';
let listener;

const call = (path: string, init?: RequestInit) => fetch(`http://127.0.0.1:${listener.address.port}${path}`, init);
const statusOf = async (path: string, init?: RequestInit) => (await call(path, init)).status;

beforeAll(async () => {
  const vitals = { phase: () => phase, scrape: () => metrics.scrape() };
  listener = await serveHttp({
    address: { host: '127.0.0.1', port: 0 },
    vitals,
    log: nodeLogger('silent'),
    sections: [],
  });
});
afterAll(() => listener.close());

test('a broker is healthy throughout, and ready only while it serves', async () => {
  const seen = [];
  for (phase of ['starting', 'ready', 'stopping'])
    seen.push([await statusOf('/healthz'), await statusOf('/readyz?x=1')]);
  expect(seen).toEqual([
    [200, 503],
    [200, 200],
    [200, 503],
  ]);
});

test('wrong requests get their status, and the server goes on', async () => {
  expect(await statusOf('/__proto__')).toBe(404);
  expect(await statusOf('//%')).toBe(404);
  expect((await call('/healthz', { method: 'POST', body: 'x' })).headers.get('allow')).toBe('GET');
  expect(await statusOf('/healthz', { headers: { big: 'x'.repeat(17_000) } })).toBe(431);
  expect(await statusOf('/healthz', { method: 'HEAD' })).toBe(200);
});

test('counters are read at each scrape, and label values stay text', async () => {
  let value = 1;
  metrics.counter({ name: 'weir_things_total', help: 'Things.' }, () => [{ labels: { topic: 'a"\\\nb' }, value }]);
  await call('/metrics');
  value = 2;
  const reply = await call('/metrics');
  expect(reply.headers.get('content-type')).toContain('version=0.0.4');
  expect(await reply.text()).toContain('# TYPE weir_things_total counter\nweir_things_total{topic="a\\"\\\\\\nb"} 2\n');
});

test("a histogram reads as prom-client's own does", async () => {
  const [name, buckets, judge] = [{ name: 'weir_wait_seconds', help: 'Waits.' }, [0.5, 1, 10], new Registry()];
  const histograms = [metrics.histogram(name, buckets), new Histogram({ ...name, buckets, registers: [judge] })];
  for (const value of [0, 0.5, 0.75, 1, 11, 400]) for (const histogram of histograms) histogram.observe(value);
  expect(await (await call('/metrics')).text()).toContain(await judge.metrics());
});
