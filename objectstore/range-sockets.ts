/**
 * Range GETs whose body goes from the socket straight into the caller's buffer. Node's HTTP client allocates and copies
 * twice for every 64 KiB, which costs a replay more than all of its other work.
 *
 * - Only the plain answer is taken: the bytes asked for, with their length. Whatever else comes ends the connection.
 * - Once a call has settled, its buffer is no longer touched.
 */
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { KiB } from '#runtime/sizes';

const MAX_HEAD_BYTES = 8 * KiB;
const END_OF_HEAD = '\r\n\r\n';

export interface Origin {
  host: string;
  port: number;
  isSecure: boolean;
}

export interface RangeRequest {
  origin: Origin;
  /** The request line and all headers but `Range`, each ended by CRLF. */
  head: string;
}

export type RangeOutcome =
  | { kind: 'filled' }
  /** The server had closed a kept connection, and may not have seen the request. */
  | { kind: 'stale' }
  /** Not the plain answer. `hasLength` is false if the server streams its bodies. */
  | { kind: 'other'; status: number; hasLength: boolean };

export interface RangeSocketLimits {
  maxIdle: number;
  connectTimeoutMs: number;
  silenceTimeoutMs: number;
}

interface Call {
  position: number;
  target: Buffer;
  /** Undefined until the answer's head has been read. */
  filled: number | undefined;
  settle: (outcome: RangeOutcome | Error) => void;
}

class RangeSocket {
  readonly tcp: Socket;
  private readonly head = Buffer.allocUnsafeSlow(MAX_HEAD_BYTES);
  private headBytes = 0;
  private call: Call | undefined;
  private hasServed = false;
  private isLastAnswer = false;

  constructor(
    readonly origin: Origin,
    { connectTimeoutMs, silenceTimeoutMs }: RangeSocketLimits,
  ) {
    const { host, port, isSecure } = origin;
    const onread = { buffer: () => this.nextBuffer(), callback: (sizeBytes: number) => this.receive(sizeBytes) };
    const options = { host, port, onread };
    const tcp = isSecure ? connectTls({ ...options, servername: isIP(host) ? undefined : host }) : connect(options);
    this.tcp = tcp.setNoDelay().setTimeout(connectTimeoutMs);
    tcp.once('connect', () => tcp.setTimeout(silenceTimeoutMs));
    tcp.on('timeout', () => this.end(new Error(`no answer in ${tcp.timeout} ms`)));
    tcp.on('error', (error: Error) => this.lose(error));
    tcp.on('end', () => this.lose(new Error('the answer was cut short')));
  }

  get({ head }: RangeRequest, position: number, target: Buffer, signal: AbortSignal): Promise<RangeOutcome> {
    return new Promise((resolve, reject) => {
      const onAbort = (): void => this.end(new Error('the call has ended', { cause: signal.reason }));
      const settle: Call['settle'] = (outcome) => {
        signal.removeEventListener('abort', onAbort);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      signal.addEventListener('abort', onAbort);
      this.call = { position, target, filled: undefined, settle };
      this.tcp.write(`${head}range: bytes=${position}-${position + target.length - 1}${END_OF_HEAD}`);
    });
  }

  /** Node asks after each read, for the next one. */
  private nextBuffer(): Buffer {
    const { call } = this;
    return call?.filled === undefined ? this.head.subarray(this.headBytes) : call.target.subarray(call.filled);
  }

  private receive(sizeBytes: number): boolean {
    const { call } = this;
    if (!call) this.tcp.destroy();
    else if (call.filled === undefined) this.receiveHead(call, sizeBytes);
    else call.filled += sizeBytes;
    if (call && call.filled === call.target.length) {
      this.call = undefined;
      this.headBytes = 0;
      this.hasServed = true;
      if (this.isLastAnswer) this.tcp.destroy();
      call.settle({ kind: 'filled' });
    }
    return true;
  }

  private receiveHead(call: Call, sizeBytes: number): void {
    const arrived = this.head.subarray(0, (this.headBytes += sizeBytes));
    const end = arrived.indexOf(END_OF_HEAD);
    if (end < 0 && arrived.length < MAX_HEAD_BYTES) return;
    const text = arrived.toString('latin1', 0, Math.max(end, 0)).toLowerCase();
    const header = (name: string): string | undefined => text.split(`\r\n${name}:`)[1]?.split('\r\n', 1)[0]!.trim();
    const status = Number(/^http\/1\.[01] (\d{3})/.exec(text)?.[1] ?? 0);
    const length = header('transfer-encoding') === undefined ? header('content-length') : undefined;
    const { position, target } = call;
    // Some stores answer a range that is the whole object without Content-Range.
    const span = header('content-range')?.match(/\d+-\d+/)?.[0] ?? `0-${Number(length) - 1}`;
    const body = arrived.subarray(end + END_OF_HEAD.length);
    const isPlain =
      (status === 206 || status === 200) &&
      length === `${target.length}` &&
      span === `${position}-${position + target.length - 1}` &&
      body.length <= target.length;
    if (!isPlain) return this.end({ kind: 'other', status, hasLength: length !== undefined });
    this.isLastAnswer = header('connection') === 'close' || text.startsWith('http/1.0');
    call.filled = body.copy(target);
  }

  private lose(error: Error): void {
    this.end(this.hasServed && this.headBytes === 0 ? { kind: 'stale' } : error);
  }

  end(outcome: RangeOutcome | Error): void {
    const { call } = this;
    this.call = undefined;
    this.headBytes = 0;
    this.tcp.destroy();
    call?.settle(outcome);
  }
}

export class RangeSockets {
  private readonly open = new Set<RangeSocket>();
  /** The one used last is taken first, so that the spare ones time out. */
  private idle: RangeSocket[] = [];

  constructor(private readonly limits: RangeSocketLimits) {}

  /** `target` is not empty. Rejects if the network fails. */
  async get(request: RangeRequest, position: number, target: Buffer, signal: AbortSignal): Promise<RangeOutcome> {
    signal.throwIfAborted();
    const socket = this.takeIdle(request.origin) ?? this.connect(request.origin);
    socket.tcp.ref();
    const outcome = await socket.get(request, position, target, signal);
    if (this.idle.length >= this.limits.maxIdle) socket.tcp.destroy();
    if (!socket.tcp.destroyed) this.idle.push(socket);
    socket.tcp.unref();
    return outcome;
  }

  close(): void {
    for (const socket of this.open) socket.end(new Error('the store is closed'));
  }

  private takeIdle({ host, port }: Origin): RangeSocket | undefined {
    const at = this.idle.findLastIndex(
      ({ origin, tcp }) => origin.host === host && origin.port === port && tcp.writable,
    );
    return at < 0 ? undefined : this.idle.splice(at, 1)[0];
  }

  private connect(origin: Origin): RangeSocket {
    const socket = new RangeSocket(origin, this.limits);
    this.open.add(socket);
    socket.tcp.once('close', () => {
      this.open.delete(socket);
      this.idle = this.idle.filter((other) => other !== socket);
    });
    return socket;
  }
}
