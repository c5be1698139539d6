/** Whole requests and responses as they travel: a 32-bit size, a header and a body. A frame is what follows the size. */
import type { Api, Outgoing } from './api.ts';
import { writeInt32 } from './int64.ts';
import { MAX_STRING_BYTES, Reader } from './reader.ts';
import { Writer } from './writer.ts';

export const SIZE_PREFIX_BYTES = 4;
export const API_VERSIONS_KEY = 18;
/** Array elements in one request, over all its arrays. A decoded element takes up to about 150 bytes of memory. */
export const MAX_REQUEST_ELEMENTS = 250_000;

export interface RequestHeader {
  version: number;
  correlationId: number;
  clientId: string | null;
}

function sized(writer: Writer): Buffer[] {
  const parts = writer.toParts();
  writeInt32(parts[0]!, 0, writer.sizeBytes - SIZE_PREFIX_BYTES);
  return parts;
}

/** A client reads the answer to ApiVersions before it knows what the broker speaks, so that header never changes. */
function responseHeaderHasTags<Request, Response>(api: Api<Request, Response>, version: number): boolean {
  return version >= api.flexibleFromVersion && api.key !== API_VERSIONS_KEY;
}

export function encodeRequest<Request, Response>(
  api: Api<Request, Response>,
  { version, correlationId, clientId }: RequestHeader,
  request: Outgoing<Request>,
): Buffer[] {
  const writer = new Writer().int32(0).int16(api.key).int16(version).int32(correlationId).string(clientId);
  if (version >= api.flexibleFromVersion) writer.int8(0);
  api.request.write(writer, request, version);
  return sized(writer);
}

/**
 * Decodes a frame whose key and version the caller has checked. Bytes after the body are ignored, as Kafka ignores them:
 * some releases of librdkafka send a few.
 */
export function decodeRequest<Request, Response>(
  api: Api<Request, Response>,
  frame: Buffer,
): RequestHeader & { request: Request } {
  const reader = new Reader(frame);
  reader.maxElements = MAX_REQUEST_ELEMENTS;
  reader.maxStringBytes = MAX_STRING_BYTES;
  reader.skip(2);
  const version = reader.int16();
  const correlationId = reader.int32();
  const clientId = reader.nullableString();
  if (version >= api.flexibleFromVersion) reader.skipTags();
  return { version, correlationId, clientId, request: api.request.read(reader, version) };
}

export function encodeResponse<Request, Response>(
  api: Api<Request, Response>,
  { version, correlationId }: Omit<RequestHeader, 'clientId'>,
  response: Outgoing<Response>,
): Buffer[] {
  const writer = new Writer().int32(0).int32(correlationId);
  if (responseHeaderHasTags(api, version)) writer.int8(0);
  api.response.write(writer, response, version);
  return sized(writer);
}

export function decodeResponse<Request, Response>(
  api: Api<Request, Response>,
  version: number,
  frame: Buffer,
): { correlationId: number; response: Response } {
  const reader = new Reader(frame);
  const correlationId = reader.int32();
  if (responseHeaderHasTags(api, version)) reader.skipTags();
  return { correlationId, response: api.response.read(reader, version) };
}
