import { totalBytes } from '#protocol/writer';
import type { Metrics, Sample } from '#runtime/metrics';
import { KEYS_PER_REQUEST, type ObjectStore } from './store.ts';

type Operation = 'put' | 'create' | 'get' | 'read' | 'list' | 'delete';

function tally(): Record<Operation, number> {
  return { put: 0, create: 0, get: 0, read: 0, list: 0, delete: 0 };
}

function samplesOf(counts: Record<Operation, number>): Sample[] {
  return Object.entries(counts).map(([operation, value]) => ({ labels: { operation }, value }));
}

/** Counts requests as S3 would bill them, their failures, and the bytes that they carried. */
export function withMetrics(store: ObjectStore, metrics: Metrics): ObjectStore {
  const requests = tally();
  const failures = tally();
  const bytes = tally();
  metrics.counter({ name: 'weir_bucket_requests_total', help: 'Requests to the bucket.' }, () => samplesOf(requests));
  metrics.counter({ name: 'weir_bucket_failures_total', help: 'Failed requests to the bucket.' }, () =>
    samplesOf(failures),
  );
  metrics.counter({ name: 'weir_bucket_bytes_total', help: 'Bytes of objects sent to or read from the bucket.' }, () =>
    samplesOf(bytes),
  );

  async function count<T>(operation: Operation, call: Promise<T>, bytesOf: (result: T) => number): Promise<T> {
    requests[operation]++;
    try {
      const result = await call;
      bytes[operation] += bytesOf(result);
      return result;
    } catch (error) {
      failures[operation]++;
      throw error;
    }
  }

  return {
    location: store.location,
    put: (key, parts, options) => count('put', store.put(key, parts, options), () => totalBytes(parts)),
    create: (key, body, options) => count('create', store.create(key, body, options), () => body.length),
    get: (key, options) => count('get', store.get(key, options), (body) => body?.length ?? 0),
    read: (key, position, target, options) =>
      count('read', store.read(key, position, target, options), (found) => (found ? target.length : 0)),
    async *list(prefix, options) {
      let listed = 0;
      requests.list++;
      try {
        for await (const object of store.list(prefix, options)) {
          if (listed > 0 && listed % KEYS_PER_REQUEST === 0) requests.list++;
          listed++;
          yield object;
        }
      } catch (error) {
        failures.list++;
        throw error;
      }
    },
    delete(keys, options) {
      requests.delete += Math.ceil(keys.length / KEYS_PER_REQUEST) - 1;
      return count('delete', store.delete(keys, options), () => 0);
    },
    isVersioned: store.isVersioned?.bind(store),
    close: () => store.close(),
  };
}
