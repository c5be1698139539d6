/**
 * The quick way to read a range of an S3 object. The SDK signs one GET of the object, without a range, and that request
 * is sent again for each range that is wanted soon after.
 */
import { GetObjectCommand, type S3Client } from '@aws-sdk/client-s3';
import type { Clock } from '#runtime/clock';
import { type RangeRequest, type RangeSocketLimits, RangeSockets } from './range-sockets.ts';

/** S3 honours a signature for 15 minutes, and the SDK renews credentials 5 minutes before they end. */
const SIGNATURE_MS = 60_000;
const MAX_SIGNATURES = 256;

interface SdkRequest {
  protocol: string;
  hostname: string;
  port?: number;
  path: string;
  query: Record<string, string>;
  headers: Record<string, string>;
}

export class S3Ranges {
  private readonly sockets: RangeSockets;
  /** By key, oldest first. */
  private readonly signed = new Map<string, RangeRequest & { signedAtMs: number }>();
  private isUsable = true;

  constructor(
    private readonly bucket: string,
    private readonly clock: Clock,
    limits: RangeSocketLimits,
  ) {
    this.sockets = new RangeSockets(limits);
  }

  /** False if the answer needs the SDK to make sense of it: ask again there. */
  async read(client: S3Client, key: string, position: number, target: Buffer, signal: AbortSignal): Promise<boolean> {
    if (!this.isUsable || target.length === 0) return false;
    const known = this.signed.get(key);
    const request =
      known && this.clock.nowMs() - known.signedAtMs < SIGNATURE_MS ? known : await this.sign(client, key);
    const outcome = await this.sockets.get(request, position, target, signal);
    if (outcome.kind !== 'other') return outcome.kind === 'filled';
    const { status, hasLength } = outcome;
    // A store that is overloaded is not asked twice.
    if (status >= 500) throw Object.assign(new Error('the store failed'), { $metadata: { httpStatusCode: status } });
    if (status < 300 && !hasLength) this.isUsable = false;
    this.signed.delete(key);
    return false;
  }

  close(): void {
    this.sockets.close();
  }

  private async sign(client: S3Client, Key: string): Promise<RangeRequest> {
    const command = new GetObjectCommand({ Bucket: this.bucket, Key });
    let caught!: SdkRequest;
    command.middlewareStack.add(
      () => (call) => {
        caught = call.request as SdkRequest;
        return Promise.resolve({ output: { $metadata: {} }, response: {} });
      },
      // The first place after the signer.
      { step: 'deserialize', priority: 'high' },
    );
    await client.send(command);
    const { protocol, hostname, port, path, query, headers } = caught;
    const isSecure = protocol === 'https:';
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    const request = {
      origin: { host: hostname.replace(/^\[|\]$/g, ''), port: port ?? (isSecure ? 443 : 80), isSecure },
      head: `GET ${path}?${new URLSearchParams(query).toString()} HTTP/1.1\r\n${lines.join('')}`,
      signedAtMs: this.clock.nowMs(),
    };
    this.signed.delete(Key);
    if (this.signed.size >= MAX_SIGNATURES) this.signed.delete(this.signed.keys().next().value!);
    this.signed.set(Key, request);
    return request;
  }
}
