import { WeirError } from '#runtime/errors';
import { type Random, randomId } from '#runtime/random';
import type { BucketLog } from './log/bucket-log.ts';
import type { Image } from './log/driver.ts';
import { type EntryWriter, LOG_START, type Purpose } from './log/entry.ts';

/** One try at finding a log, or founding it. */
export interface Opening {
  random: Random;
  bucket: BucketLog;
  writer: EntryWriter;
  /** The data folder's. */
  expectedClusterId: string | undefined;
  signal: AbortSignal;
}

/** The log in the bucket, which may be empty, unless the data folder belongs to another. */
export async function loadBucket({ bucket, expectedClusterId, signal }: Opening): Promise<Image> {
  const image = await bucket.load(LOG_START, signal);
  const { clusterId } = image.state;
  if (expectedClusterId === undefined || clusterId === expectedClusterId) return image;
  const found = clusterId === '' ? 'is empty' : `holds cluster ${clusterId}`;
  throw new WeirError(
    'invalid',
    `the data folder belongs to cluster ${expectedClusterId}, but the bucket ${bucket.location} ${found}; ` +
      `give that cluster's --bucket, or another --data-dir`,
  );
}

/** Appends an entry without effects straight to the bucket, and to `image`. False if the bucket must be loaded again. */
export async function appendMark(
  { bucket, writer, signal }: Opening,
  image: Image,
  purpose: Purpose,
): Promise<boolean> {
  const entry = writer.write({ after: image.state.cursor, purpose });
  if ((await bucket.append(entry, signal)) === 'unsure') return false;
  image.entries.push(entry);
  image.state.advance(entry);
  image.settledIndex = entry.index;
  return true;
}

/** Gives an empty bucket its first entry. False if another broker may have done so first. */
export async function ensureFounded(opening: Opening, image: Image): Promise<boolean> {
  if (image.state.clusterId !== '') return true;
  return appendMark(opening, image, { kind: 'created', clusterId: randomId(opening.random) });
}

export async function openLoneLog(opening: Opening): Promise<Image> {
  for (;;) {
    const image = await loadBucket(opening);
    const refusal = opening.bucket.refusal(image.state);
    if (refusal) throw new WeirError('invalid', refusal);
    if (await ensureFounded(opening, image)) return image;
  }
}
