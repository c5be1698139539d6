/** Joins the generated descriptors to grpc-js, for servers and clients alike. */
import {
  type DescMessage,
  type DescMethod,
  type MessageInitShape,
  type MessageShape,
  create,
  fromBinary,
  toBinary,
} from '@bufbuild/protobuf';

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

export function encoderOf<Schema extends DescMessage>(schema: Schema): (message: MessageInitShape<Schema>) => Buffer {
  return (message) => asBuffer(toBinary(schema, create(schema, message)));
}

/** The `bytes` fields of a decoded message are views of its input. */
export function decoderOf<Schema extends DescMessage>(schema: Schema): (bytes: Buffer) => MessageShape<Schema> {
  return (bytes) => fromBinary(schema, bytes, { readUnknownFields: false });
}
