/**
 * The S3 calls, each tried once. Only a range whose first answer was not the plain one is asked for again.
 *
 * - A call that fails aborts its own request, so no path leaves a socket held or a caller's buffer in use.
 * - Only NoSuchKey means absence. A missing bucket, or a 404 from something in between, is a failure.
 */
import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  DeleteObjectCommand,
  DeleteObjectsCommand,
  GetBucketVersioningCommand,
  GetObjectCommand,
  type GetObjectCommandOutput,
  ListObjectsV2Command,
  PutObjectCommand,
  type S3Client,
} from '@aws-sdk/client-s3';
import { totalBytes } from '#protocol/writer';
import { crc32c } from '#runtime/crc32c';
import { WeirError, corrupt, retriable } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { abortable } from '#runtime/waiting';
import { nameOf, statusOf, translate } from './s3-errors.ts';
import type { S3Ranges } from './s3-ranges.ts';
import { type CallOptions, KEYS_PER_REQUEST, type ListedObject, type ObjectStore, type PutOptions } from './store.ts';

const CHECKSUM_SLICE_BYTES = 2 * MiB;
const SINGLE_DELETES_AT_ONCE = 8;
/** How stores without DeleteObjects answer it. */
const UNSUPPORTED = new Set([400, 405, 501]);
/** Shared, since an abort without a reason builds an error with a stack each time. */
const CALL_ENDED = new Error('the call has ended');

export interface S3Target {
  location: string;
  bucket: string;
  /** Empty, or ends in a slash. */
  prefix: string;
  clients: Record<'live' | 'cold', S3Client>;
  ranges: S3Ranges;
}

type Send<T> = (client: S3Client, options: { abortSignal: AbortSignal }) => Promise<T>;

export class S3Driver implements ObjectStore {
  readonly location: string;
  /** Whether `put` has the store check a CRC32C. Some stores refuse the header. */
  putChecksum: 'crc32c' | 'none' = 'crc32c';
  private bulkDelete = true;

  constructor(private readonly target: S3Target) {
    this.location = target.location;
  }

  async put(key: string, parts: readonly Buffer[], options?: PutOptions): Promise<void> {
    const ChecksumCRC32C =
      this.putChecksum === 'crc32c' ? toBase64(options?.checksum?.() ?? (await checksumOf(parts))) : undefined;
    const ContentLength = totalBytes(parts);
    // The SDK signs a stream as UNSIGNED-PAYLOAD, where it would run SHA-256 over a buffer on the event loop.
    const Body = Readable.from(parts.filter((part) => part.length > 0));
    try {
      await this.call(`write ${key}`, 'writes', options, async (client, http) => {
        const command = new PutObjectCommand({ ...this.address(key), Body, ContentLength, ChecksumCRC32C });
        expectReceipt(await client.send(command, http));
      });
    } finally {
      Body.destroy();
    }
  }

  create(key: string, body: Buffer, options?: CallOptions): Promise<'created' | 'exists'> {
    return this.call(`create ${key}`, 'writes', options, async (client, http) => {
      try {
        expectReceipt(
          await client.send(new PutObjectCommand({ ...this.address(key), Body: body, IfNoneMatch: '*' }), http),
        );
        return 'created';
      } catch (error) {
        if (statusOf(error) === 412) return 'exists';
        throw error;
      }
    });
  }

  get(key: string, options?: CallOptions): Promise<Buffer | undefined> {
    return this.download(key, undefined, options, async ({ Body, ContentLength }) => {
      const chunks: Buffer[] = [];
      await finished((Body as Readable).on('data', (chunk: Buffer) => chunks.push(chunk)));
      const bytes = Buffer.concat(chunks);
      if (bytes.length !== (ContentLength ?? bytes.length)) throw new Error('the answer was cut short');
      return bytes;
    });
  }

  async read(key: string, position: number, target: Buffer, options?: CallOptions): Promise<boolean> {
    const isFilled = await this.call(`read ${key}`, 'reads', options, (client, { abortSignal }) =>
      this.target.ranges.read(client, this.address(key).Key, position, target, abortSignal),
    );
    if (isFilled) return true;
    const last = position + Math.max(target.length, 1) - 1;
    const found = await this.download(key, `bytes=${position}-${last}`, options, async (answer, signal) => {
      // Some stores answer a range that is the whole object without Content-Range.
      const span = answer.ContentRange?.match(/\d+-\d+/)?.[0] ?? `0-${(answer.ContentLength ?? 0) - 1}`;
      if (span !== `${position}-${last}`) {
        throw corrupt(`${key} in ${this.location} gave bytes ${span} when asked for ${position}-${last}`);
      }
      let filled = 0;
      const body = (answer.Body as Readable).on('data', (chunk: Buffer) => {
        if (!signal.aborted && filled < target.length) filled += chunk.copy(target, filled);
      });
      await finished(body);
      if (filled !== target.length) throw new Error('the answer was cut short');
      return true;
    });
    return found ?? false;
  }

  async *list(prefix: string, options?: CallOptions): AsyncIterable<ListedObject> {
    const { bucket: Bucket, prefix: root } = this.target;
    let ContinuationToken: string | undefined;
    do {
      const command = new ListObjectsV2Command({ Bucket, Prefix: root + prefix, ContinuationToken });
      const page = await this.call(`list ${prefix}`, 'reads', options, (client, http) => client.send(command, http));
      ContinuationToken = page.IsTruncated ? page.NextContinuationToken : undefined;
      if (page.IsTruncated !== false && !ContinuationToken) {
        throw corrupt(`the listing of ${prefix} in ${this.location} does not say where it ends`);
      }
      for (const { Key, Size } of page.Contents ?? []) {
        if (Key === undefined) throw corrupt(`the listing of ${prefix} in ${this.location} has an entry without a key`);
        // A key that ends in a slash is a folder, made by someone's console.
        if (!Key.endsWith('/')) yield { key: Key.slice(root.length), sizeBytes: Size ?? 0 };
      }
    } while (ContinuationToken);
  }

  async delete(keys: readonly string[], options?: CallOptions): Promise<void> {
    for (let at = 0; at < keys.length;) {
      if (this.bulkDelete && keys.length > 1) {
        if (await this.deleteInBulk(keys.slice(at, at + KEYS_PER_REQUEST), options)) at += KEYS_PER_REQUEST;
        else this.bulkDelete = false;
      } else {
        await Promise.all(keys.slice(at, at + SINGLE_DELETES_AT_ONCE).map((key) => this.deleteOne(key, options)));
        at += SINGLE_DELETES_AT_ONCE;
      }
    }
  }

  /** A bucket whose versioning is suspended counts too: it keeps the versions that it has. */
  isVersioned(options?: CallOptions): Promise<boolean> {
    const command = new GetBucketVersioningCommand({ Bucket: this.target.bucket });
    return this.call('read the versioning', 'reads', options, async (client, http) =>
      Boolean((await client.send(command, http)).Status),
    );
  }

  close(): Promise<void> {
    for (const client of Object.values(this.target.clients)) client.destroy();
    this.target.ranges.close();
    return Promise.resolve();
  }

  /** False if the store lacks the call. */
  private deleteInBulk(keys: readonly string[], options: CallOptions | undefined): Promise<boolean> {
    const Objects = keys.map((key) => ({ Key: this.address(key).Key }));
    const command = new DeleteObjectsCommand({ Bucket: this.target.bucket, Delete: { Objects, Quiet: true } });
    // Older MinIO insists on Content-MD5, which the SDK no longer sends.
    command.middlewareStack.add(
      (next) => (call) => {
        const request = call.request as { body: string; headers: Record<string, string> };
        request.headers['content-md5'] = createHash('md5').update(request.body).digest('base64');
        return next(call);
      },
      { step: 'build' },
    );
    return this.call('delete objects', 'writes', options, async (client, http) => {
      try {
        const failed = (await client.send(command, http)).Errors?.find(({ Code }) => Code !== 'NoSuchKey');
        if (failed) throw retriable('KAFKA_STORAGE_ERROR', `cannot delete ${failed.Key}: ${failed.Code}`);
        return true;
      } catch (error) {
        if (UNSUPPORTED.has(statusOf(error) ?? 0)) return false;
        throw error;
      }
    });
  }

  private async deleteOne(key: string, options: CallOptions | undefined): Promise<void> {
    await this.call(`delete ${key}`, 'writes', options, (client, http) =>
      client.send(new DeleteObjectCommand(this.address(key)), http).catch(undefinedIfAbsent),
    );
  }

  private download<T>(
    key: string,
    Range: string | undefined,
    options: CallOptions | undefined,
    consume: (answer: GetObjectCommandOutput, signal: AbortSignal) => Promise<T>,
  ): Promise<T | undefined> {
    return this.call(`read ${key}`, 'reads', options, async (client, http) => {
      const command = new GetObjectCommand({ ...this.address(key), Range });
      const answer = await client.send(command, http).catch((error: unknown) => {
        if (statusOf(error) === 416) throw corrupt(`${key} in ${this.location} ends before ${Range}`);
        return undefinedIfAbsent(error);
      });
      return answer && consume(answer, http.abortSignal);
    });
  }

  private address(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.target.bucket, Key: this.target.prefix + key };
  }

  private async call<T>(
    action: string,
    effect: 'reads' | 'writes',
    { signal, lane = 'live' }: CallOptions = {},
    send: Send<T>,
  ): Promise<T> {
    const request = new AbortController();
    const context = { action: `${action} in ${this.location}`, effect };
    if (signal?.aborted) throw translate(signal.reason, { ...context, effect: 'reads' });
    try {
      // The SDK ignores the signal while it looks for credentials, so the wait ends here.
      const work = send(this.target.clients[lane], { abortSignal: request.signal });
      return await (signal ? abortable(work, signal) : work);
    } catch (error) {
      request.abort(CALL_ENDED);
      throw error instanceof WeirError && !signal?.aborted ? error : translate(error, context);
    }
  }
}

function undefinedIfAbsent(error: unknown): undefined {
  if (nameOf(error) !== 'NoSuchKey') throw error;
  return undefined;
}

/** Any web server can say 200. */
function expectReceipt({ ETag }: { ETag?: string }): void {
  if (ETag === undefined) throw new Error('the answer has no ETag, so it is not from an S3 store');
}

async function checksumOf(parts: readonly Buffer[]): Promise<number> {
  let checksum = 0;
  for (const part of parts) {
    for (let at = 0; at < part.length; at += CHECKSUM_SLICE_BYTES) {
      if (at > 0) await nextTurn();
      checksum = crc32c(part, at, Math.min(at + CHECKSUM_SLICE_BYTES, part.length), checksum);
    }
  }
  return checksum;
}

function toBase64(checksum: number): string {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(checksum);
  return bytes.toString('base64');
}
