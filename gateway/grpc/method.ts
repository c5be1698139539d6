/** What a method's handler is given, and the three shapes that one can have. */
import type {
  DescMessage,
  DescMethod,
  DescMethodBiDiStreaming,
  DescMethodServerStreaming,
  DescMethodUnary,
  MessageShape,
} from '@bufbuild/protobuf';
import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import type { Encoder } from '#proto/codec/encoder';
import { type Outgoing, decoderOf, encoderOf } from '#proto/wire';
import { messageOf } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import { badRequest } from './errors.ts';
import { MAX_REQUEST_ITEMS } from './limits.ts';

export interface CallContext {
  readonly broker: Broker;
  readonly principal: Principal;
  /** Aborts, with a `retriable` error, once the call is over for whatever reason. */
  readonly signal: AbortSignal;
  /** Aborts before `signal` does if the broker is stopping: a call that would go on for long winds up. */
  readonly closing: AbortSignal;
  /** Until the client's deadline; Infinity without one. */
  timeLeftMs(): number;
}

/** A call's messages on the wire. */
export interface Transport {
  /** Undefined after the last. One at a time. Rejects with the reason of `signal`. */
  read(): Promise<Buffer | undefined>;
  /** Resolves once the message has left the process or the call is over, so awaiting it bounds what a call holds. */
  write<Message>(encode: Encoder<Message>, message: Message): Promise<void>;
}

export type Reply<Schema extends DescMessage> = Outgoing<MessageShape<Schema>>;
export type Send<Schema extends DescMessage> = (response: Reply<Schema>) => Promise<void>;

export interface Requests<Request> {
  /** As `Transport.read`. With `until`, it also rejects once that aborts, and nothing more may be read. */
  next(until?: AbortSignal): Promise<Request | undefined>;
  /** The size on the wire of the one that was read last. */
  lastSizeBytes: number;
}

export interface Method {
  readonly descriptor: DescMethod;
  /** The call ends with OK when this resolves, and with the failure's status if it rejects. */
  run(context: CallContext, transport: Transport): Promise<void>;
}

function requestsOf<Schema extends DescMessage>(schema: Schema, transport: Transport): Requests<MessageShape<Schema>> {
  const decode = decoderOf(schema, { maxItems: MAX_REQUEST_ITEMS });
  return {
    lastSizeBytes: 0,
    async next(until) {
      until?.throwIfAborted();
      const bytes = await (until ? abortable(transport.read(), until) : transport.read());
      if (bytes === undefined) return undefined;
      this.lastSizeBytes = bytes.length;
      try {
        return decode(bytes);
      } catch (error) {
        throw badRequest(`The request cannot be read as a ${schema.typeName}: ${messageOf(error)}`);
      }
    },
  };
}

async function onlyRequest<Request>(requests: Requests<Request>): Promise<Request> {
  const request = await requests.next();
  if (request === undefined || (await requests.next())) throw badRequest('This method takes exactly one request');
  return request;
}

function define<Input extends DescMessage, Output extends DescMessage>(
  descriptor: { input: Input; output: Output },
  handle: (context: CallContext, requests: Requests<MessageShape<Input>>, send: Send<Output>) => Promise<void>,
): Method {
  return {
    descriptor: descriptor as unknown as DescMethod,
    run(context, transport) {
      const encode = encoderOf(descriptor.output);
      return handle(context, requestsOf(descriptor.input, transport), (response) => transport.write(encode, response));
    },
  };
}

export function unary<Input extends DescMessage, Output extends DescMessage>(
  descriptor: DescMethodUnary<Input, Output>,
  handle: (
    context: CallContext,
    request: MessageShape<Input>,
  ) => Promise<Reply<NoInfer<Output>>> | Reply<NoInfer<Output>>,
): Method {
  return define(descriptor, async (context, requests, send) => {
    // Not awaited, so that the status leaves with the message.
    void send(await handle(context, await onlyRequest(requests)));
  });
}

export function serverStream<Input extends DescMessage, Output extends DescMessage>(
  descriptor: DescMethodServerStreaming<Input, Output>,
  handle: (context: CallContext, request: MessageShape<Input>, send: Send<Output>) => Promise<void>,
): Method {
  return define(descriptor, async (context, requests, send) => handle(context, await onlyRequest(requests), send));
}

export function duplex<Input extends DescMessage, Output extends DescMessage>(
  descriptor: DescMethodBiDiStreaming<Input, Output>,
  handle: (context: CallContext, requests: Requests<MessageShape<Input>>, send: Send<Output>) => Promise<void>,
): Method {
  return define(descriptor, handle);
}
