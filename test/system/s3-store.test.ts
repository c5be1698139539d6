import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, expect, it, vi } from 'vitest';
import { freePort } from '#cli/programs/ports';
import { openStore } from '#objectstore/open-store';
import { openS3Store } from '#objectstore/s3-store';
import { nodeClock } from '#runtime/node/clock';
import { nodeRandom } from '#runtime/node/random';
import { RecordedMetrics } from '../simulation/world/metrics.ts';
import { startMinio } from '../support/minio.ts';
import { describeWith } from '../support/programs-suite.ts';
import { keysOf, storeContract } from '../support/store-contract.ts';

await describeWith(['minio'], 'MinIO as a bucket', () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  let buckets = 0;
  const body = Buffer.from('body');
  const open = (bucket: string) =>
    openStore(
      { bucket, s3Endpoint: minio.endpoint },
      { clock: nodeClock, random: nodeRandom, metrics: new RecordedMetrics() },
    );

  beforeAll(async () => {
    minio = await startMinio();
    for (const [name, value] of Object.entries(minio.env)) vi.stubEnv(name, value);
  });
  afterAll(() => minio?.close());

  storeContract(
    async (test) => {
      const name = `contract-${++buckets}`;
      const prefix = 'a prefix/ü+&%';
      const store = await open(`s3://${name}/${prefix}/`);
      const inspect = async (key: string) => buffer(await minio.client.getObject(name, `${prefix}/${key}`));
      await test({ store, inspect }).finally(() => store.close());
    },
    { manyKeys: 1010 },
  );

  it('takes a put, which has no second try, right after each refused create', async () => {
    const store = await open('s3://refusals');
    await store.put('key', [body]);
    for (let round = 0; round < 20; round++) {
      expect(await store.create('key', body)).toBe('exists');
      await store.put('key', [body]);
    }
    await store.close();
  });

  it('creates a missing bucket, and keeps prefixes apart', async () => {
    const [one, other] = await Promise.all([open('s3://shared/a'), open('s3://shared/ab')]);
    await other.put('key', [body]);
    expect(await minio.client.bucketExists('shared')).toBe(true);
    expect([await keysOf(one), await keysOf(other)]).toEqual([[], ['key']]);
    await Promise.all([one.close(), other.close()]);
  });

  it('does not take a removed bucket for an empty one', async () => {
    const store = await open('s3://removed');
    await minio.client.removeBucket('removed');
    await expect(store.get('key')).rejects.toMatchObject({ kind: 'retriable' });
    await expect(keysOf(store)).rejects.toMatchObject({ kind: 'retriable' });
    await store.close();
  });

  it('refuses a wrong key, secret or port quickly, in one line', async () => {
    const { endpoint, region, credentials } = minio;
    for (const [wrong, message] of [
      [{ credentials: { ...credentials, accessKeyId: 'nobody' } }, /^[^\n]*refused \(InvalidAccessKeyId\)[^\n]*$/],
      [
        { credentials: { ...credentials, secretAccessKey: 'wrong' } },
        /^[^\n]*refused \(SignatureDoesNotMatch\)[^\n]*$/,
      ],
      [{ endpoint: `http://127.0.0.1:${await freePort()}` }, /^[^\n]*cannot be reached \(connect ECONNREFUSED[^\n]*$/],
    ] as const) {
      const opening = openS3Store({ url: 's3://bucket', endpoint, region, credentials, ...wrong });
      await expect(opening).rejects.toMatchObject({ kind: 'invalid', message: expect.stringMatching(message) });
    }
  });

  it('fails while the store is down, and works again once it is back', async () => {
    const store = await open('s3://outage');
    await store.put('key', [body]);
    await minio.kill();
    await expect(store.get('key')).rejects.toMatchObject({ kind: 'retriable' });
    await expect(store.put('other', [body])).rejects.toMatchObject({ kind: 'retriable' });
    await minio.start();
    expect(await store.get('key')).toEqual(body);
    await store.close();
  });
});
