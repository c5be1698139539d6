/**
 * Joins the generated descriptors to grpc-js, for servers and clients alike. Messages have the shapes of
 * @bufbuild/protobuf, whose own codec reflects on every field and is too slow for batches of records.
 */
import type { DescMessage, DescMethod, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import { Input } from './codec/bytes.ts';
import { compileDecoder } from './codec/decoder.ts';
import { type Encoder, compileEncoder } from './codec/encoder.ts';

/** The trailers of a failed call. */
export const ERROR_NAME_TRAILER = 'weir-error';
export const ERROR_KIND_TRAILER = 'weir-error-kind';

/** Such as `/weir.v1.TopicService/ListTopics`. */
export function pathOf(method: DescMethod): string {
  return `/${method.parent.typeName}/${method.name}`;
}

/** The same bytes, not a copy. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** A message to send. Any field may be left out or null, and a 64-bit one may be a number. */
export type Outgoing<T> = T extends bigint
  ? bigint | number
  : T extends Uint8Array
    ? Uint8Array
    : T extends (infer Item)[]
      ? readonly Outgoing<Item>[]
      : T extends object
        ? { [Key in keyof T as Exclude<Key, '$typeName' | '$unknown'>]?: Outgoing<T[Key]> | null | undefined }
        : T;

const encoders = new Map<DescMessage, ReturnType<typeof compileEncoder>>();
const decoders = new Map<DescMessage, ReturnType<typeof compileDecoder>>();

function compiled<T>(cache: Map<DescMessage, T>, schema: DescMessage, compile: (schema: DescMessage) => T): T {
  if (!cache.has(schema)) cache.set(schema, compile(schema));
  return cache.get(schema)!;
}

export function encoderOf<Schema extends DescMessage>(
  schema: Schema,
): Encoder<MessageInitShape<Schema> | Outgoing<MessageShape<Schema>>> {
  return compiled(encoders, schema, compileEncoder);
}

/** The `bytes` fields of a decoded message are Buffers, and views of its input. */
export function decoderOf<Schema extends DescMessage>(
  schema: Schema,
  { maxItems = Infinity }: { maxItems?: number } = {},
): (bytes: Buffer) => MessageShape<Schema> {
  const read = compiled(decoders, schema, compileDecoder);
  return (bytes) => read(new Input(bytes, maxItems), bytes.length) as MessageShape<Schema>;
}

/** The name that quotas know a client by, percent-encoded. */
export const CLIENT_ID_HEADER = 'weir-client-id';
