/** Opens a bucket on S3, and finds out at once whether Weir can work on it. Import it lazily: the SDK is large. */
import { randomUUID } from 'node:crypto';
import type { ClientRequest } from 'node:http';
import {
  type BucketLocationConstraint,
  CreateBucketCommand,
  ListObjectsV2Command,
  S3Client,
  type S3ClientConfig,
} from '@aws-sdk/client-s3';
import { type Clock, sleep } from '#runtime/clock';
import { WeirError, messageOf } from '#runtime/errors';
import { nodeClock } from '#runtime/node/clock';
import { abortable } from '#runtime/waiting';
import { S3Driver, type S3Target } from './s3-driver.ts';
import { describe, nameOf, regionOf, statusOf } from './s3-errors.ts';
import { S3Ranges } from './s3-ranges.ts';
import type { ObjectStore } from './store.ts';

const DEFAULT_REGION = 'us-east-1';
const SOCKETS_PER_LANE = 64;
const SOCKET_LIMITS = { maxIdle: SOCKETS_PER_LANE, connectTimeoutMs: 5000, silenceTimeoutMs: 30_000 };
const START_TIMEOUT_MS = 10_000;
const START_TRIES = 4;
const START_RETRY_MS = 100;
const DROPPED = new Set(['ECONNRESET', 'EPIPE']);
const BUCKET_NAME = /^[a-z0-9][a-z0-9._-]{1,61}[a-z0-9]$/;
const CREDENTIALS_HINT = 'check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile or role in use';
const REFUSED_CREDENTIALS = new Set(['InvalidAccessKeyId', 'SignatureDoesNotMatch', 'ExpiredToken', 'InvalidToken']);

const ignore = (): void => {};
/** Without a logger, the SDK prints to the console whenever an upload fails. */
const SILENT = { debug: ignore, info: ignore, warn: ignore, error: ignore };

export interface S3Options {
  /** `s3://name` or `s3://name/prefix`. */
  url: string;
  /** For stores other than AWS. It implies path-style addresses. */
  endpoint?: string | null;
  /** By default from the environment; on AWS, the bucket's own is found. */
  region?: string;
  /** By default from the AWS credential chain. */
  credentials?: { accessKeyId: string; secretAccessKey: string; sessionToken?: string };
  /** How long the checks at the start may take. */
  startTimeoutMs?: number;
  clock?: Clock;
}

/** Creates the bucket if it is missing. Whatever stands in the way is one `invalid` error that names the remedy. */
export async function openS3Store(options: S3Options): Promise<ObjectStore> {
  const { url, endpoint, clock = nodeClock, startTimeoutMs = START_TIMEOUT_MS } = options;
  const address = parseUrl(url);
  if (endpoint) checkEndpoint(endpoint);
  // Weir pins an SDK that runs on Node 20, so the SDK's notice about its later releases is no concern of the user's.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';

  const deadline = new AbortController();
  const { signal } = deadline;
  const timer = clock.after(startTimeoutMs, () => deadline.abort(new Error(`no answer in ${startTimeoutMs} ms`)));
  let region = options.region ?? (await configuredRegion(endpoint));
  try {
    for (let tries = 1; ; tries++) {
      const clients = { live: connect(options, region), cold: connect(options, region) };
      const target = { ...address, clients, ranges: new S3Ranges(address.bucket, clock, SOCKET_LIMITS) };
      const driver = new S3Driver(target);
      try {
        await abortable(ensureBucket(target, region, signal), signal);
        await probe(driver, signal);
        return driver;
      } catch (failure) {
        await driver.close();
        const error = failure instanceof WeirError ? (failure.cause ?? failure) : failure;
        const ownRegion = regionOf(error) ?? region;
        const passing = isPassing(error);
        if (tries === START_TRIES || signal.aborted || (ownRegion === region && !passing)) {
          throw refusal(`cannot use ${url}${endpoint ? ` at ${endpoint}` : ''}: ${explain(error)}`, error);
        }
        region = ownRegion;
        if (passing) await sleep(clock, START_RETRY_MS * tries);
      }
    }
  } finally {
    timer.cancel();
  }
}

function refusal(message: string, cause?: unknown): WeirError {
  return new WeirError('invalid', message, { cause });
}

function parseUrl(url: string): Omit<S3Target, 'clients' | 'ranges'> {
  const [bucket = '', ...path] = url.replace(/^s3:\/\//i, '').split('/');
  if (!BUCKET_NAME.test(bucket)) {
    throw refusal(`${url} does not name a bucket: a name has 3 to 63 lower-case letters, digits, dots or dashes`);
  }
  const names = path.filter((name) => name !== '');
  if (names.some((name) => name === '.' || name === '..')) throw refusal(`the prefix in ${url} may not hold . or ..`);
  return { location: `s3://${[bucket, ...names].join('/')}`, bucket, prefix: names.map((name) => `${name}/`).join('') };
}

function checkEndpoint(endpoint: string): void {
  if (!/^https?:\/\//i.test(endpoint) || !URL.canParse(endpoint)) {
    throw refusal(`the S3 endpoint ${endpoint} is not a URL such as http://127.0.0.1:9000`);
  }
}

/** The SDK's own search ends at EC2's metadata service, which knows nothing of another store. */
async function configuredRegion(endpoint: S3Options['endpoint']): Promise<string> {
  const region = process.env.AWS_REGION || process.env.AWS_DEFAULT_REGION;
  if (region || endpoint) return region || DEFAULT_REGION;
  return new S3Client({}).config.region().catch(() => DEFAULT_REGION);
}

function connect({ endpoint, credentials }: S3Options, region: string): S3Client {
  const agent = { keepAlive: true, maxSockets: SOCKETS_PER_LANE };
  const config: S3ClientConfig = {
    region,
    credentials,
    logger: SILENT,
    maxAttempts: 1,
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    expectContinueHeader: false,
    requestHandler: {
      httpAgent: agent,
      httpsAgent: agent,
      connectionTimeout: SOCKET_LIMITS.connectTimeoutMs,
      socketTimeout: SOCKET_LIMITS.silenceTimeoutMs,
    },
  };
  const client = new S3Client(endpoint ? { ...config, endpoint, forcePathStyle: true } : config);
  closeAfterRefusedWrites(client);
  return client;
}

/** MinIO drops the connection after a 412 without saying so, which would fail whichever call took it next. */
function closeAfterRefusedWrites(client: S3Client): void {
  client.middlewareStack.add(
    (next) => async (call) => {
      const result = await next(call);
      const { statusCode, body } = result.response as { statusCode: number; body: { req?: ClientRequest } };
      if (statusCode >= 300 && body.req?.method === 'PUT') body.req.shouldKeepAlive = false;
      return result;
    },
    // Next to the socket, so that it runs before the answer is read and the connection is pooled.
    { step: 'deserialize', priority: 'low' },
  );
}

/** Whether a failure at the start may be gone on the next try. */
function isPassing(error: unknown): boolean {
  const status = statusOf(error);
  return status === undefined ? DROPPED.has(nameOf(error)) : status >= 500 && status !== 501;
}

/** By a listing, since the answer to HEAD has no body that tells one refusal from another. */
async function ensureBucket({ bucket, prefix, clients }: S3Target, region: string, signal: AbortSignal): Promise<void> {
  const http = { abortSignal: signal };
  try {
    const page = await clients.live.send(
      new ListObjectsV2Command({ Bucket: bucket, Prefix: prefix, MaxKeys: 1 }),
      http,
    );
    if (page.IsTruncated === undefined) throw refusal('it does not answer as an S3 store does; check the endpoint');
    return;
  } catch (error) {
    if (nameOf(error) !== 'NoSuchBucket') throw error;
  }
  const CreateBucketConfiguration =
    region === DEFAULT_REGION ? undefined : { LocationConstraint: region as BucketLocationConstraint };
  try {
    await clients.live.send(new CreateBucketCommand({ Bucket: bucket, CreateBucketConfiguration }), http);
  } catch (error) {
    if (nameOf(error) === 'BucketAlreadyOwnedByYou') return;
    throw refusal(`the bucket does not exist and could not be created: ${describe(error)}`);
  }
}

/** The metadata log rests on create-only writes, and some stores ignore the header without a word. */
async function probe(driver: S3Driver, signal: AbortSignal): Promise<void> {
  const key = `probes/${randomUUID()}`;
  const body = Buffer.from('Weir checks at each start how this store writes.\n');
  await driver.put(key, [body], { signal }).catch((error: WeirError) => {
    if (![400, 501].includes(statusOf(error.cause) ?? 0)) throw error;
    driver.putChecksum = 'none';
    return driver.put(key, [body], { signal });
  });
  const outcome = await driver.create(key, body, { signal }).catch((error: WeirError) => {
    if (statusOf(error.cause) !== 501) throw error;
  });
  await driver.delete([key], { signal });
  if (outcome !== 'exists') {
    throw refusal('the store lacks create-only writes (If-None-Match: *), which Weir needs; upgrade it or use another');
  }
}

function explain(error: unknown): string {
  if (error instanceof WeirError) return error.message;
  const name = nameOf(error);
  const status = statusOf(error);
  if (name === 'CredentialsProviderError') return `no credentials were found; ${CREDENTIALS_HINT}`;
  if (REFUSED_CREDENTIALS.has(name)) return `the credentials were refused (${name}); ${CREDENTIALS_HINT}`;
  if (status === 403) return `access was denied (${name}); Weir needs to list, get, put and delete objects`;
  if (status === undefined) return `the store cannot be reached (${describe(error)}); check the endpoint`;
  if (messageOf(error).includes('Deserialization error') || /^Unknown|^NotFound$/.test(name)) {
    return `it does not answer as an S3 store does (HTTP ${status}); check the endpoint`;
  }
  return describe(error);
}
