/** A typed way to call Weir's gRPC API. It neither retries nor batches. */
import type {
  DescMessage,
  DescMethod,
  DescMethodBiDiStreaming,
  DescMethodServerStreaming,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from '@bufbuild/protobuf';
import {
  type CallCredentials,
  type CallOptions as GrpcCallOptions,
  type ChannelCredentials,
  type ChannelOptions,
  Client,
  type ClientDuplexStream,
  type ClientReadableStream,
  type Metadata,
  type ServiceError,
  status,
} from '@grpc/grpc-js';
import { callCredentialsOf, channelOf, headersOf, type SecurityOptions } from './credentials.ts';
import { ReadAhead } from './read-ahead.ts';
import { ERROR_KIND_TRAILER, ERROR_NAME_TRAILER, decoderOf, encoderOf, pathOf } from './wire.ts';

/** What a broker may send ahead on one call: HTTP/2's window, and for a server stream also responses that are decoded. */
const WINDOW_BYTES = 4 * 1024 * 1024;
const DECODED_BYTES = 512 * 1024;

export interface ConnectionOptions extends SecurityOptions {
  /** In place of `tls`. */
  credentials?: ChannelCredentials;
  channelOptions?: ChannelOptions;
}

export interface CallOptions {
  /** The deadline of the whole call. None by default. */
  timeoutMs?: number;
  /** Cancels the call, which then fails as CANCELLED. */
  signal?: AbortSignal;
  /** Gives the buffer that a unary request is encoded into. It is free again once the call has succeeded. */
  allocate?: (sizeBytes: number) => Buffer;
}

/** A call that did not end with OK. */
export class RpcError extends Error {
  override readonly name = 'RpcError';
  readonly status: status;
  /** Kafka's or Weir's name for the error. Undefined if the failure did not come from a broker. */
  readonly code: string | undefined;
  /** `invalid`, `retriable` (nothing was written), `unknown-outcome`, `corrupt` or `bug`; undefined as for `code`. */
  readonly kind: string | undefined;

  constructor(cause: ServiceError) {
    super(cause.details, { cause });
    this.status = cause.code;
    this.code = cause.metadata.get(ERROR_NAME_TRAILER)[0]?.toString();
    this.kind = cause.metadata.get(ERROR_KIND_TRAILER)[0]?.toString();
  }

  /** Whether the same call can succeed later. A write may have landed all the same. */
  get retriable(): boolean {
    return this.status === status.UNAVAILABLE || this.status === status.DEADLINE_EXCEEDED;
  }
}

/** Responses, to be iterated once. A failure is thrown as an RpcError, and leaving the loop cancels the call. */
export interface Responses<Response> extends AsyncIterable<Response> {
  cancel(): void;
}

export interface Duplex<Request, Response> extends Responses<Response> {
  /** Queues a request without bound. It is dropped if the call has ended; iterating tells why. */
  send(request: Request): void;
  /** Says that no request follows. */
  end(): void;
}

function cancelOnAbort(call: Pick<ClientReadableStream<unknown>, 'cancel' | 'once'>, signal?: AbortSignal): void {
  if (!signal) return;
  const cancel = (): void => call.cancel();
  if (signal.aborted) return cancel();
  signal.addEventListener('abort', cancel, { once: true });
  call.once('status', () => signal.removeEventListener('abort', cancel));
}

function responsesOf<Response>(
  call: ClientReadableStream<Response>,
  signal?: AbortSignal,
  ahead?: ReadAhead,
): Responses<Response> {
  cancelOnAbort(call, signal);
  // A stream's own iterator drops what it has buffered when the call fails; here the failure comes after it.
  let failure: RpcError | undefined;
  let ended = false;
  let wake: (() => void) | undefined;
  call.on('error', (error: ServiceError) => (failure ??= new RpcError(error)));
  call.on('readable', () => wake?.());
  call.on('status', () => {
    ended = true;
    wake?.();
  });
  return {
    cancel: () => call.cancel(),
    async *[Symbol.asyncIterator]() {
      try {
        for (;;) {
          const response = call.read() as Response | null;
          if (response !== null) {
            ahead?.taken();
            yield response;
          } else if (failure) throw failure;
          else if (ended) return;
          else await new Promise<void>((resolve) => (wake = resolve));
        }
      } finally {
        if (!ended) call.cancel();
      }
    },
  };
}

/** One channel to one address, which connects when it is first used and again whenever it has to. */
export class Connection {
  private readonly client: Client;
  readonly #headers: Metadata;
  private readonly callCredentials: CallCredentials | undefined;

  /** `address` is `host:port`, or any gRPC target. */
  constructor(address: string, options: ConnectionOptions = {}) {
    this.#headers = headersOf(options);
    this.callCredentials = callCredentialsOf(options);
    const [credentials, tlsOptions] = options.credentials ? [options.credentials] : channelOf(address, options);
    this.client = new Client(address, credentials, {
      ...tlsOptions,
      // A reply exceeds gRPC's default of 4 MiB only to carry one larger record.
      'grpc.max_receive_message_length': -1,
      'grpc.initial_reconnect_backoff_ms': 100,
      'grpc.max_reconnect_backoff_ms': 2000,
      'grpc.use_local_subchannel_pool': 1,
      'grpc.enable_channelz': 0,
      // gRPC's own retries would keep a copy of every request.
      'grpc.enable_retries': 0,
      'grpc-node.flow_control_window': WINDOW_BYTES,
      ...options.channelOptions,
    });
  }

  /** Such as `connection.unary(TopicService.method.listTopics, {})`. Rejects with an RpcError. */
  unary<Input extends DescMessage, Output extends DescMessage>(
    method: DescMethodUnary<Input, Output>,
    request: MessageInitShape<Input>,
    options: CallOptions = {},
  ): Promise<MessageShape<Output>> {
    return new Promise((resolve, reject) => {
      const call = this.client.makeUnaryRequest(
        ...codecOf(method, options),
        request,
        ...this.settingsOf(options),
        (error, response) => (error ? reject(new RpcError(error)) : resolve(response!)),
      );
      cancelOnAbort(call as ClientReadableStream<unknown>, options.signal);
    });
  }

  serverStream<Input extends DescMessage, Output extends DescMessage>(
    method: DescMethodServerStreaming<Input, Output>,
    request: MessageInitShape<Input>,
    options: CallOptions = {},
  ): Responses<MessageShape<Output>> {
    const ahead = new ReadAhead(DECODED_BYTES);
    const [path, encode, decode] = codecOf(method);
    const count = (bytes: Buffer): MessageShape<Output> => (ahead.arrived(bytes.length), decode(bytes));
    const [headers, settings] = this.settingsOf(options);
    const call = this.client.makeServerStreamRequest(path, encode, count, request, headers, {
      ...settings,
      interceptors: [ahead.interceptor],
    });
    return responsesOf(call, options.signal, ahead);
  }

  duplex<Input extends DescMessage, Output extends DescMessage>(
    method: DescMethodBiDiStreaming<Input, Output>,
    options: CallOptions = {},
  ): Duplex<MessageInitShape<Input>, MessageShape<Output>> {
    const call: ClientDuplexStream<MessageInitShape<Input>, MessageShape<Output>> = this.client.makeBidiStreamRequest(
      ...codecOf(method),
      ...this.settingsOf(options),
    );
    return {
      ...responsesOf(call, options.signal),
      send: (request) => void (call.writable && call.write(request)),
      end: () => void (call.writable && call.end()),
    };
  }

  /** Calls that are under way run to their end. */
  close(): void {
    this.client.close();
  }

  private settingsOf({ timeoutMs }: CallOptions): [Metadata, GrpcCallOptions] {
    const deadline = timeoutMs === undefined ? undefined : Date.now() + timeoutMs;
    return [this.#headers.clone(), { deadline, credentials: this.callCredentials }];
  }
}

function codecOf<Input extends DescMessage, Output extends DescMessage>(
  method: { input: Input; output: Output },
  { allocate }: CallOptions = {},
): [string, (request: MessageInitShape<Input>) => Buffer, (bytes: Buffer) => MessageShape<Output>] {
  const encode = encoderOf(method.input);
  return [pathOf(method as unknown as DescMethod), (request) => encode(request, allocate), decoderOf(method.output)];
}
