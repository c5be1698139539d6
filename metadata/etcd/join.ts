/**
 * Opens a cluster's log, moving it to etcd first if it is still a lone broker's.
 *
 * The move has three steps, and any broker finishes what another began: etcd's head takes a random claim; the bucket
 * takes *moved to etcd*, which names that claim; the head takes the log's end. So only that one etcd can continue the
 * log, and an etcd that is empty after the move must have lost it.
 */
import { WeirError } from '#runtime/errors';
import { randomId } from '#runtime/random';
import type { Image } from '../log/driver.ts';
import { type Opening, appendMark, ensureFounded, loadBucket } from '../opening.ts';
import { EtcdLog, RestoreNeeded } from './etcd-log.ts';
import { type Head, awaitsMove, readHead, swapHead } from './head.ts';
import type { Etcd } from './types.ts';

export async function openClusterLog(opening: Opening, etcd: Etcd): Promise<Image> {
  const { bucket, signal } = opening;
  for (;;) {
    const { image, head } = await readBoth(opening, etcd);
    const { state } = image;
    if (state.claim === null) {
      await moveLog(opening, etcd, { image, head });
      continue;
    }
    const { clusterId, cursor } = state;
    if (awaitsMove(head, state)) await swapHead(etcd, { from: head, to: { clusterId, cursor } }, signal);
    try {
      await new EtcdLog(etcd, bucket, clusterId).extend(image, signal);
      return image;
    } catch (error) {
      throw error instanceof RestoreNeeded ? new WeirError('invalid', error.message) : error;
    }
  }
}

export interface BucketAndHead {
  image: Image;
  head: Head | undefined;
}

/** The bucket's log and a head that is no older, with no move or restore in between. Refuses a pair that does not match. */
export async function readBoth(opening: Opening, etcd: Etcd): Promise<BucketAndHead> {
  const { bucket, signal } = opening;
  for (let before = await readHead(etcd, signal); ;) {
    const image = await loadBucket(opening);
    const head = await readHead(etcd, signal);
    if (head?.claim !== before?.claim || head?.cursor?.generation !== before?.cursor?.generation) {
      before = head;
      continue;
    }
    const { clusterId, claim, cursor } = image.state;
    if (head && head.clusterId !== clusterId) {
      const found = clusterId === '' ? 'is empty' : `holds cluster ${clusterId}`;
      throw new WeirError(
        'invalid',
        `etcd at ${etcd.location} belongs to cluster ${head.clusterId}, but the bucket ${bucket.location} ${found}; ` +
          `give that cluster's --bucket, or another etcd or key prefix`,
      );
    }
    if (head?.cursor && (claim === null || head.cursor.generation > cursor.generation)) {
      throw new WeirError(
        'invalid',
        `the bucket ${bucket.location} is an older copy of the one that etcd at ${etcd.location} goes with; give the current --bucket`,
      );
    }
    return { image, head };
  }
}

/** Takes the move as far as *moved to etcd*, unless another broker gets ahead. */
async function moveLog(opening: Opening, etcd: Etcd, { image, head }: BucketAndHead): Promise<void> {
  if (!(await ensureFounded(opening, image))) return;
  const claim = head?.claim ?? randomId(opening.random);
  const claimed = { clusterId: image.state.clusterId, claim };
  if (!head && !(await swapHead(etcd, { from: undefined, to: claimed }, opening.signal))) return;
  await appendMark(opening, image, { kind: 'moved-to-etcd', claim });
}
