/** How the S3 driver meets stores that misbehave in ways that MinIO does not. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { withRetries } from '#objectstore/retrying-store';
import { openS3Store } from '#objectstore/s3-store';
import { nodeClock } from '#runtime/node/clock';
import { nodeRandom } from '#runtime/node/random';
import { keysOf } from '../../support/store-contract.ts';

vi.stubEnv('AWS_EC2_METADATA_DISABLED', 'true');

type Request = {
  method: string;
  key: string;
  query: URLSearchParams;
  headers: IncomingMessage['headers'];
  body: Buffer;
};
/** Returns something if it has answered. */
type Quirk = (request: Request, response: ServerResponse) => unknown;

const body = Buffer.from('0123456789');

function fail(response: ServerResponse, status: number, code: string) {
  return response.writeHead(status).end(`<Error><Code>${code}</Code><Message>${code}</Message></Error>`);
}

function listing(response: ServerResponse, inner: string) {
  return response.end(`<ListBucketResult>${inner}</ListBucketResult>`);
}

/** Just enough of S3 for the checks at the start. */
async function fakeS3(quirk?: Quirk) {
  const objects = new Map<string, Buffer>();
  const fake = { quirk, objects, requests: [] as Request[] };
  const server = createServer(async (incoming, response) => {
    const { pathname, searchParams: query } = new URL(incoming.url!, 'http://127.0.0.1');
    const { method = '', headers } = incoming;
    const key = pathname.split('/').slice(2).join('/');
    const request = { method, key, query, headers, body: await buffer(incoming) };
    fake.requests.push(request);
    if (fake.quirk?.(request, response)) return;
    if (query.has('list-type')) return listing(response, '<IsTruncated>false</IsTruncated>');
    if (method === 'DELETE') return (objects.delete(key), response.writeHead(204).end());
    if (method !== 'PUT') return fail(response, 404, 'NoSuchKey');
    if (headers['if-none-match'] && objects.has(key)) return fail(response, 412, 'PreconditionFailed');
    objects.set(key, request.body);
    return response.writeHead(200, { etag: '"tag"' }).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  const open = async (options = {}) => {
    const store = await openS3Store({
      url: 's3://bucket',
      endpoint: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
      region: 'us-east-1',
      credentials: { accessKeyId: 'test', secretAccessKey: 'test' },
      ...options,
    });
    onTestFinished(() => store.close());
    fake.requests.length = 0;
    return store;
  };
  return Object.assign(fake, { open });
}

async function openWith(quirk: Quirk) {
  const fake = await fakeS3();
  const store = await fake.open();
  return { fake: Object.assign(fake, { quirk }), store };
}

describe('at the start', () => {
  it.each<[string, Quirk, RegExp]>([
    ['ignores If-None-Match', ({ headers }) => void delete headers['if-none-match'], /lacks create-only writes/],
    [
      'does not implement If-None-Match',
      ({ headers }, response) => headers['if-none-match'] && fail(response, 501, 'NotImplemented'),
      /lacks create-only writes/,
    ],
    ['is a web site', (_, response) => response.end('<html><body>Hello</body></html>'), /check the endpoint/],
    ['says 404 in plain text', (_, response) => response.writeHead(404).end('not found\n'), /check the endpoint/],
    ['hangs up', (_, response) => response.destroy(), /cannot be reached/],
    [
      'will not create the bucket',
      ({ method }, response) =>
        method === 'PUT' ? fail(response, 403, 'AccessDenied') : fail(response, 404, 'NoSuchBucket'),
      /does not exist and could not be created: AccessDenied/,
    ],
    [
      'is read-only',
      ({ method }, response) => method === 'PUT' && fail(response, 403, 'AccessDenied'),
      /access was denied/,
    ],
  ])('a store that %s is refused in one line', async (_, quirk, message) => {
    const error = await (await fakeS3(quirk)).open().catch((failure) => failure);
    expect(error).toMatchObject({ kind: 'invalid', message: expect.stringMatching(message) });
    expect(error.message).not.toContain('\n');
  });

  it('a store that never answers is given up', async () => {
    await expect((await fakeS3(() => true)).open({ startTimeoutMs: 50 })).rejects.toThrow(/no answer in 50 ms/);
  });

  it.each([
    [{ url: 's3://Not_A Bucket' }, /does not name a bucket/],
    [{ url: 's3://' }, /does not name a bucket/],
    [{ url: 's3://bucket/a/../b' }, /prefix/],
    [{ endpoint: 'localhost:9000' }, /is not a URL/],
  ])('%j is refused before any request', async (options, message) => {
    const fake = await fakeS3();
    await expect(fake.open(options)).rejects.toThrow(message);
    expect(fake.requests).toEqual([]);
  });

  it("the bucket's own region is found", async () => {
    const fake = await fakeS3(({ headers }, response) => {
      if (headers.authorization!.includes('/eu-north-1/')) return false;
      return fail(response.setHeader('x-amz-bucket-region', 'eu-north-1'), 301, 'PermanentRedirect');
    });
    expect(await (await fake.open()).create('a', body)).toBe('created');
  });

  it('a store that refuses checksum headers gets none', async () => {
    const fake = await fakeS3(
      ({ headers }, response) => headers['x-amz-checksum-crc32c'] && fail(response, 400, 'InvalidArgument'),
    );
    await (await fake.open()).put('a', [body]);
    expect([...fake.objects]).toEqual([['a', body]]);
  });
});

describe('a put', () => {
  it('sends a CRC32C, and no payload hash, Expect or chunking', async () => {
    const { fake, store } = await openWith(() => false);
    await store.put('a', [Buffer.from('1234'), Buffer.from('56789')]);
    const [{ headers }] = fake.requests;
    expect(headers).toMatchObject({
      'content-length': '9',
      'x-amz-content-sha256': 'UNSIGNED-PAYLOAD',
      // The standard check value of CRC32C.
      'x-amz-checksum-crc32c': Buffer.from('e3069283', 'hex').toString('base64'),
    });
    for (const name of ['expect', 'content-encoding', 'transfer-encoding']) expect(headers[name]).toBeUndefined();
  });

  it.each<[string, Quirk]>([
    ['a 500', (_, response) => fail(response, 500, 'InternalError')],
    ['a lost connection', (_, response) => response.destroy()],
    ['a 200 from something else', (_, response) => response.end('ok')],
  ])('has an unknown outcome after %s, and is not repeated', async (_, quirk) => {
    const { fake, store } = await openWith(quirk);
    await expect(store.put('a', [body])).rejects.toMatchObject({ kind: 'unknown-outcome' });
    expect(fake.requests).toHaveLength(1);
  });
});

it('a create is tried again after 409 and 503', async () => {
  const statuses = [409, 503];
  const { store } = await openWith((_, response) => statuses.length > 0 && fail(response, statuses.shift()!, 'Busy'));
  expect(await withRetries(store, { clock: nodeClock, random: nodeRandom }).create('a', body)).toBe('created');
});

describe('a read', () => {
  const range = { 'content-range': 'bytes 0-9/100', 'content-length': 10 };

  it.each<[string, Quirk]>([
    ['a missing bucket', (_, response) => fail(response, 404, 'NoSuchBucket')],
    ["a proxy's 404", (_, response) => response.writeHead(404).end()],
    [
      'a body that is cut short',
      (_, response) => response.writeHead(206, range).write('012', () => response.destroy()) || true,
    ],
  ])('takes %s for neither absence nor data', async (_, quirk) => {
    const { store } = await openWith(quirk);
    await expect(store.get('a')).rejects.toMatchObject({ kind: 'retriable' });
    await expect(store.read('a', 0, Buffer.alloc(10))).rejects.toMatchObject({ kind: 'retriable' });
  });

  it('of a body that stalls ends with its signal, and closes its socket', async () => {
    const controller = new AbortController();
    let closed: Promise<unknown>;
    const { store } = await openWith((_, response) => {
      closed = once(response, 'close');
      return response.writeHead(206, range).write('012') || true;
    });
    const target = Buffer.alloc(10);
    const reading = store.read('a', 0, target, { signal: controller.signal });
    await vi.waitUntil(() => target[0] !== 0, { interval: 2, timeout: 10_000 });
    controller.abort();
    await expect(reading).rejects.toMatchObject({ kind: 'retriable' });
    await closed!;
  });

  it('signs once for the ranges of an object, and again after a minute or a refusal', async () => {
    const fake = await fakeS3();
    let aheadMs = 0;
    const store = await fake.open({ clock: { ...nodeClock, nowMs: () => Date.now() + aheadMs } });
    const statuses = [206, 206, 206, 403, 206, 206];
    fake.quirk = (_, response) => response.writeHead(statuses.shift()!, range).end(body);
    for (aheadMs of [0, 0, 61_000, 61_000, 61_000]) expect(await store.read('a', 0, Buffer.alloc(10))).toBe(true);
    const ids = fake.requests.map(({ headers }) => headers['amz-sdk-invocation-id']);
    expect(ids.map((id) => ids.indexOf(id))).toEqual([0, 0, 2, 2, 4, 5]);
  });

  it('asks an overloaded store once, and one that chunks its answers twice only the first time', async () => {
    const { fake, store } = await openWith((_, response) => fail(response, 503, 'SlowDown'));
    const target = Buffer.alloc(10);
    await expect(store.read('a', 0, target)).rejects.toMatchObject({
      kind: 'retriable',
      message: expect.stringContaining('HTTP 503'),
    });
    expect(fake.requests).toHaveLength(1);
    fake.quirk = (_, response) => response.writeHead(206, { 'content-range': range['content-range'] }).end(body);
    for (const requests of [3, 4]) {
      await store.read('a', 0, target.fill(0));
      expect([target, fake.requests.length]).toEqual([body, requests]);
    }
  });

  it('refuses the wrong range, more often than there are sockets', async () => {
    const { store } = await openWith(
      (_, response) => response.writeHead(200, { 'content-length': 1e6 }).write('x') || true,
    );
    for (let tries = 0; tries < 70; tries++) {
      await expect(store.read('a', 5, Buffer.alloc(3))).rejects.toMatchObject({ kind: 'corrupt' });
    }
  });

  it('on the live lane passes cold ones that fill their own', async () => {
    const { fake, store } = await openWith(({ key }) => key === 'stuck');
    const stuck = Array.from({ length: 70 }, () => store.get('stuck', { lane: 'cold' }).catch(() => 'ended'));
    await vi.waitUntil(() => fake.requests.length === 64, { interval: 5, timeout: 10_000 });
    expect(await store.get('a')).toBeUndefined();
    fake.quirk = (_, response) => response.destroy();
    await store.close();
    expect(await Promise.all(stuck)).toEqual(Array(70).fill('ended'));
  });
});

describe('a listing', () => {
  it('follows the token past an empty page', async () => {
    const { store } = await openWith(({ query }, response) =>
      query.get('continuation-token') === 'more'
        ? listing(response, '<IsTruncated>false</IsTruncated><Contents><Key>a</Key><Size>1</Size></Contents>')
        : listing(response, '<IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>'),
    );
    expect(await keysOf(store)).toEqual(['a']);
  });

  it.each(['', '<IsTruncated>true</IsTruncated>'])(
    'that does not say where it ends (%j) is not empty',
    async (inner) => {
      const { store } = await openWith((_, response) => listing(response, inner));
      await expect(keysOf(store)).rejects.toMatchObject({ kind: 'corrupt' });
    },
  );
});

describe('a delete', () => {
  it('goes in requests of 1,000 keys, each with its Content-MD5', async () => {
    const { fake, store } = await openWith((_, response) => response.end('<DeleteResult></DeleteResult>'));
    await store.delete(Array.from({ length: 1500 }, (_, at) => `k${at}`));
    expect(fake.requests.map((request) => request.body.toString().match(/<Key>/g)!.length)).toEqual([1000, 500]);
    for (const request of fake.requests) {
      expect(request.headers['content-md5']).toBe(createHash('md5').update(request.body).digest('base64'));
    }
  });

  it('fails on an error inside a 200', async () => {
    const { store } = await openWith((_, response) =>
      response.end('<DeleteResult><Error><Key>b</Key><Code>InternalError</Code></Error></DeleteResult>'),
    );
    await expect(store.delete(['a', 'b'])).rejects.toThrow('cannot delete b: InternalError');
  });

  it('goes key by key on a store without DeleteObjects', async () => {
    const { fake, store } = await openWith(
      ({ method }, response) => method === 'POST' && fail(response, 501, 'NotImplemented'),
    );
    const keys = Array.from({ length: 11 }, (_, at) => `k${at}`);
    for (const key of keys) fake.objects.set(key, body);
    await store.delete(keys);
    expect(fake.objects.size).toBe(0);
  });
});
