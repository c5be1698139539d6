/** A Kafka client with no mind of its own: it sends the request that it is given, at any version, and never retries. */
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { ErrorCode } from '../../protocol/generated/error-codes.ts';
import { decodeResponse, encodeRequest } from '../../protocol/messages.ts';

const generated = new URL('../../protocol/generated/', import.meta.url);
const modules = await Promise.all(readdirSync(generated).map((file) => import(new URL(file, generated).href)));

/** Every request type that has a codec, by Kafka's name for it. */
export const APIS = new Map(
  modules
    .flatMap((module) => Object.values(module))
    .filter((value) => value.request && value.response)
    .map((api) => [api.name, api]),
);

const ERROR_NAMES = new Map(Object.entries(ErrorCode).map(([name, code]) => [code, name]));

/** Puts `error`, the code's name, beside each `errorCode`. */
function nameErrors(value) {
  if (value === null || typeof value !== 'object' || Buffer.isBuffer(value)) return value;
  Object.values(value).forEach(nameErrors);
  if ('errorCode' in value) value.error = ERROR_NAMES.get(value.errorCode);
  return value;
}

export class KafkaWire {
  /** Resolves when the connection has closed, from either side. */
  readonly closed: Promise<void>;
  /** The ranges that the broker advertises, by API key. */
  readonly advertised = new Map<number, { minVersion: number; maxVersion: number }>();
  clientId: string | null = 'wire';
  private readonly waiting = [];
  private chunks: Buffer[] = [];
  private bufferedBytes = 0;
  private nextCorrelationId = 1;

  constructor(readonly socket: Socket) {
    socket.on('data', (chunk) => this.receive(chunk));
    socket.on('error', () => socket.destroy());
    this.closed = new Promise((resolve) => socket.once('close', () => resolve()));
    void this.closed.then(() => this.waiting.splice(0).forEach(({ reject }) => reject(connectionClosed())));
  }

  /** The advertised versions of an API, lowest first. Empty if the broker lacks it. */
  versionsOf(name: string): number[] {
    const range = this.advertised.get(APIS.get(name).key);
    if (!range) return [];
    return Array.from({ length: range.maxVersion - range.minVersion + 1 }, (_, index) => range.minVersion + index);
  }

  newestVersionOf(name: string): number {
    const version = this.versionsOf(name).at(-1);
    if (version === undefined) throw new Error(`the broker does not advertise ${name}`);
    return version;
  }

  /** The request's bytes, size first. */
  encode(name: string, request, version = this.newestVersionOf(name)): Buffer {
    const header = { version, correlationId: this.nextCorrelationId++, clientId: this.clientId };
    return Buffer.concat(encodeRequest(APIS.get(name), header, request));
  }

  /** Sends at once, so calls that are not awaited are pipelined. Rejects if the connection closes first. */
  call(name: string, request, version = this.newestVersionOf(name)) {
    return this.exchange(this.encode(name, request, version), name, version);
  }

  /** Sends a request's bytes, and reads the next answer as that API's at that version. */
  async exchange(bytes: Buffer, name: string, version: number) {
    if (this.socket.destroyed) throw connectionClosed();
    const answer = new Promise<Buffer>((resolve, reject) => this.waiting.push({ resolve, reject }));
    this.socket.write(bytes);
    const frame = await answer;
    const [sent, received] = [bytes.readInt32BE(8), frame.readInt32BE(0)];
    if (sent !== received) throw new Error(`the answer to request ${received} came in place of ${sent}`);
    return nameErrors(decodeResponse(APIS.get(name), version, frame).response);
  }

  /** Sends a request that has no answer. */
  send(name: string, request, version?: number): void {
    this.socket.write(this.encode(name, request, version));
  }

  close(): void {
    this.socket.destroy();
  }

  private receive(chunk: Buffer): void {
    this.chunks.push(chunk);
    this.bufferedBytes += chunk.length;
    while (this.bufferedBytes >= 4) {
      const end = 4 + Buffer.concat(this.chunks, 4).readInt32BE(0);
      if (this.bufferedBytes < end) return;
      const bytes = Buffer.concat(this.chunks);
      this.chunks = [bytes.subarray(end)];
      this.bufferedBytes -= end;
      const waiter = this.waiting.shift();
      if (!waiter) throw new Error('the broker sent an answer that nobody asked for');
      waiter.resolve(bytes.subarray(4, end));
    }
  }
}

function connectionClosed() {
  return new Error('the connection closed');
}

/** Connects to `host:port`, and learns the broker's versions. */
export async function connectKafka(bootstrap: string): Promise<KafkaWire> {
  const [host, port] = bootstrap.split(':');
  const socket = connect({ host, port: Number(port), noDelay: true });
  await once(socket, 'connect');
  const wire = new KafkaWire(socket);
  const { apiKeys } = await wire.call('ApiVersions', {}, 0);
  for (const range of apiKeys) wire.advertised.set(range.apiKey, range);
  return wire;
}
