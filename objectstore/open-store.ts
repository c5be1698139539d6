import { WeirError } from '#runtime/errors';
import type { Runtime } from '#runtime/runtime';
import { withDeadlines } from './deadline-store.ts';
import { openFolderStore } from './folder-store.ts';
import { withMetrics } from './metered-store.ts';
import { withRetries } from './retrying-store.ts';
import type { ObjectStore } from './store.ts';

export interface StoreAddress {
  /** A folder, or `s3://name[/prefix]`. */
  bucket: string;
  s3Endpoint?: string | null;
}

type StoreRuntime = Pick<Runtime, 'clock' | 'random' | 'metrics'>;

/** The store that a broker runs on: a driver with deadlines, metrics and retries. A wrong address is `invalid`. */
export async function openStore(address: StoreAddress, runtime: StoreRuntime): Promise<ObjectStore> {
  const driver = await openDriver(address, runtime);
  return withRetries(withMetrics(withDeadlines(driver, runtime.clock), runtime.metrics), runtime);
}

async function openDriver({ bucket, s3Endpoint }: StoreAddress, { clock }: StoreRuntime): Promise<ObjectStore> {
  if (/^s3:\/\//i.test(bucket)) {
    const { openS3Store } = await import('./s3-store.ts');
    return openS3Store({ url: bucket, endpoint: s3Endpoint, clock });
  }
  if (/^([a-z][a-z0-9+.-]*:\/\/|s3:)/i.test(bucket)) {
    throw new WeirError('invalid', `the bucket ${bucket} is neither a folder nor s3://name[/prefix]`);
  }
  if (s3Endpoint) {
    throw new WeirError('invalid', `an S3 endpoint is set, but the bucket ${bucket} is a folder; write s3://name`);
  }
  return openFolderStore(bucket);
}
