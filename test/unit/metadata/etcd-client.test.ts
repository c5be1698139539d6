import { describe, expect, test } from 'vitest';
import { connectEtcd } from '#metadata/etcd/client';
import { etcdContract } from '../../support/etcd-contract.ts';
import { etcdWorld, failureOf } from '../../support/metadata.ts';

describe('the simulated etcd', () => {
  etcdContract((body) => {
    const { world, start } = etcdWorld();
    return world.run(() => body({ a: start('a').etcd, b: start('b').etcd, until: (holds) => world.until(holds) }));
  });
});

const [plain, secure] = [['http://127.0.0.1:1'], ['https://127.0.0.1:1']];
const text = Buffer.from('not PEM');

test.each([
  [{ urls: [] }, 'at least one URL'],
  [{ urls: ['127.0.0.1:1'] }, 'not an etcd URL'],
  [{ urls: ['http://127.0.0.1:1/v3'] }, 'not an etcd URL'],
  [{ urls: ['http://root:secret@127.0.0.1:1'] }, 'must not hold a user name'],
  [{ urls: [...plain, ...secure] }, 'all http:// or all https://'],
  [{ urls: plain, tls: { ca: text } }, 'need https://'],
  [{ urls: secure, tls: { ca: text } }, 'no PEM certificate'],
  [{ urls: secure, tls: { cert: text } }, 'given together'],
  [{ urls: plain, username: 'root' }, 'given together'],
])('wrong etcd options are refused before any connection: %#', async (options, cause) => {
  expect(await failureOf(connectEtcd(options))).toEqual({ kind: 'invalid', message: expect.stringContaining(cause) });
});
