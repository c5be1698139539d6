/** One signed-in connection to a Kafka broker. It never retries: any failure closes it. */
import { type OnReadOpts, type Socket, connect, isIP } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { refusal } from '#cli/settings/values';
import type { Api, Outgoing } from '#protocol/api';
import { apiVersionsApi } from '#protocol/generated/api-versions';
import { ErrorCode } from '#protocol/generated/error-codes';
import { saslAuthenticateApi } from '#protocol/generated/sasl-authenticate';
import { saslHandshakeApi } from '#protocol/generated/sasl-handshake';
import { SIZE_PREFIX_BYTES, decodeResponse, encodeRequest } from '#protocol/messages';
import { WeirError, invalid, messageOf, retriable } from '#runtime/errors';
import { type Address, formatAddress } from '#runtime/network';
import { MiB } from '#runtime/sizes';
import { type Deferred, deferred } from '#runtime/waiting';
import type { Login } from './logins.ts';
import type { SourceSettings } from './properties.ts';

const CONNECT_TIMEOUT_MS = 10_000;
const ANSWER_TIMEOUT_MS = 40_000;
const MAX_RESPONSE_BYTES = 256 * MiB;
/** A connection is replaced before the broker ends its session (KIP-368). */
const SESSION_SHARE = 0.8;
/** Every connection reads into this, and empties it at once. */
const inbox = Buffer.allocUnsafeSlow(MiB / 4);

const ERROR_NAMES = new Map<number, string>(Object.entries(ErrorCode).map(([name, code]) => [code, name]));
const PASSING =
  /^(NOT_(LEADER|COORD|ENOUGH|CONTROLLER)|UNKNOWN_(TOPIC|LEADER)|COORDINATOR_|FENCED_LEADER|UNSTABLE_|KAFKA_STORAGE|NETWORK|REQUEST_TIMED|INCONSISTENT_TOPIC_ID)|_NOT_AVAILABLE$/;

/** The least and the greatest version that the caller can use. */
export type Versions = readonly [number, number];

/** Gives the buffer that an answer is read into. The answer's byte fields are views of it. */
export type Allocate = (sizeBytes: number) => Buffer;

/** Throws for one of Kafka's error codes. `deed` completes "could not". */
export function checkCode(answer: { errorCode: number; errorMessage?: string | null }, deed: string): void {
  if (answer.errorCode === 0) return;
  const name = ERROR_NAMES.get(answer.errorCode) ?? `error ${answer.errorCode}`;
  const message = `Kafka could not ${deed}: ${name}${answer.errorMessage ? ` (${answer.errorMessage})` : ''}`;
  throw PASSING.test(name) ? retriable(name, message) : invalid(name, message);
}

export class KafkaConnection {
  private readonly socket: Socket;
  private closure: WeirError | undefined;
  private expiresAtMs = Infinity;
  private readonly advertised = new Map<number, { minVersion: number; maxVersion: number }>();
  private readonly waiting: { answer: Deferred<Buffer>; allocate?: Allocate }[] = [];
  private nextCorrelationId = 1;
  /** The size, and then the frame, that is being received. */
  private incoming: Buffer = Buffer.alloc(SIZE_PREFIX_BYTES);
  private isSize = true;
  private filledBytes = 0;

  private constructor(
    open: (onread: OnReadOpts) => Socket,
    private readonly name: string,
  ) {
    const socket = open({ buffer: inbox, callback: (sizeBytes) => (this.receive(inbox.subarray(0, sizeBytes)), true) });
    this.socket = socket;
    socket.setNoDelay().setTimeout(CONNECT_TIMEOUT_MS);
    socket.on('timeout', () => this.close('no answer in time'));
    socket.on('close', () => this.close('the connection closed'));
    socket.on('error', (error: NodeJS.ErrnoException) => {
      const isTls = /CERT|SSL|TLS|VERIFY/.test(error.code ?? '');
      const cause = (error as { reason?: string }).reason ?? (error.message || String(error.code));
      this.close(isTls ? refusal(`TLS with Kafka at ${name} failed: ${cause}`) : cause);
    });
  }

  static async open(address: Address, { tls, login }: SourceSettings): Promise<KafkaConnection> {
    const servername = isIP(address.host) ? undefined : address.host;
    const open = (onread: OnReadOpts): Socket => {
      const options = { ...address, onread };
      return tls ? connectTls({ ...options, ...tls, servername }) : connect(options);
    };
    const connection = new KafkaConnection(open, formatAddress(address));
    try {
      const { apiKeys } = await connection.send(apiVersionsApi, 0, {});
      for (const range of apiKeys) connection.advertised.set(range.apiKey, range);
      if (login) await connection.signIn(login);
      connection.socket.setTimeout(ANSWER_TIMEOUT_MS);
      return connection;
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  get isUsable(): boolean {
    return !this.closure && performance.now() < this.expiresAtMs;
  }

  async call<Request, Response>(
    api: Api<Request, Response>,
    [least, greatest]: Versions,
    request: Outgoing<NoInfer<Request>>,
    allocate?: Allocate,
  ): Promise<Response> {
    const range = this.advertised.get(api.key);
    if (!range || range.maxVersion < least || range.minVersion > greatest) {
      throw invalid(
        'UNSUPPORTED_VERSION',
        `Kafka at ${this.name} has no ${api.name} of version ${least} to ${greatest}`,
      );
    }
    return this.send(api, Math.min(greatest, range.maxVersion), request, allocate);
  }

  close(cause: string | WeirError = 'the connection was closed'): void {
    this.closure ??=
      cause instanceof WeirError ? cause : retriable('NETWORK_EXCEPTION', `Kafka at ${this.name}: ${cause}`);
    this.socket.destroy();
    for (const { answer } of this.waiting.splice(0)) answer.reject(this.closure);
  }

  private async send<Request, Response>(
    api: Api<Request, Response>,
    version: number,
    request: Outgoing<Request>,
    allocate?: Allocate,
  ): Promise<Response> {
    if (this.closure) throw this.closure;
    const header = { version, correlationId: this.nextCorrelationId++, clientId: 'weir-migrate' };
    const answer = deferred<Buffer>();
    this.socket.write(Buffer.concat(encodeRequest(api, header, request)));
    this.waiting.push({ answer, allocate });
    const frame = await answer.promise;
    try {
      const { correlationId, response } = decodeResponse(api, version, frame);
      if (correlationId !== header.correlationId) throw new Error('it is for another request');
      return response;
    } catch (error) {
      this.close(refusal(`the answer of ${this.name} to ${api.name} is not Kafka's: ${messageOf(error)}`));
      throw this.closure!;
    }
  }

  private async signIn(login: Login): Promise<void> {
    const { mechanism } = login;
    const { errorCode, mechanisms } = await this.call(saslHandshakeApi, [1, 1], { mechanism });
    checkCode({ errorCode, errorMessage: `it offers ${mechanisms.join(', ') || 'no SASL'}` }, `use ${mechanism}`);
    await login.run(async (message) => {
      const answer = await this.call(saslAuthenticateApi, [0, 2], { authBytes: Buffer.from(message) });
      checkCode(answer, 'sign the client in');
      if (answer.sessionLifetimeMs > 0) this.expiresAtMs = performance.now() + SESSION_SHARE * answer.sessionLifetimeMs;
      return answer.authBytes.toString();
    });
  }

  private receive(chunk: Buffer): void {
    for (let at = 0; at < chunk.length && !this.closure;) {
      const copiedBytes = chunk.copy(this.incoming, this.filledBytes, at);
      at += copiedBytes;
      if ((this.filledBytes += copiedBytes) < this.incoming.length) return;
      const sizeBytes = this.isSize ? this.incoming.readInt32BE(0) : SIZE_PREFIX_BYTES;
      if (sizeBytes < SIZE_PREFIX_BYTES || sizeBytes > MAX_RESPONSE_BYTES || this.waiting.length === 0) {
        return this.close(refusal(`${this.name} does not answer as Kafka does; check the port and security.protocol`));
      }
      const allocate = this.isSize ? this.waiting[0]!.allocate : undefined;
      if (!this.isSize) this.waiting.shift()!.answer.resolve(this.incoming);
      this.incoming = allocate?.(sizeBytes) ?? Buffer.allocUnsafe(sizeBytes);
      this.isSize = !this.isSize;
      this.filledBytes = 0;
    }
  }
}
