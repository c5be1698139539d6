/** Makes a record's bytes fit to show: bounded, and as text. */
import { isUtf8 } from 'node:buffer';
import type { StoredRecord } from '#protocol/records';
import { KiB } from '#runtime/sizes';
import type { Content, RecordContents } from './shapes.ts';

const MAX_SHOWN_BYTES = 16 * KiB;
const MAX_HEADER_BYTES = 256;
const MAX_HEADERS = 64;

/** Reads bytes by the schema that they name. Undefined if they name none. */
export type Decode = (bytes: Buffer) => Promise<{ text: string; schema: string } | undefined>;

function plain(bytes: Buffer, maxBytes: number): Content {
  const sizeBytes = bytes.length;
  const head = bytes.subarray(0, maxBytes);
  if (isUtf8(bytes) && !head.some((byte) => byte < 9 || (byte > 13 && byte < 27))) {
    // As a stream, so that a character which the cut divides is left out.
    const text = new TextDecoder('utf-8', { ignoreBOM: true }).decode(head, { stream: true });
    return { form: 'text', text, sizeBytes, isCut: sizeBytes > maxBytes };
  }
  const text = head.toString('hex', 0, maxBytes / 4).replace(/..(?!$)/g, '$& ');
  return { form: 'hex', text, sizeBytes, isCut: sizeBytes > maxBytes / 4 };
}

async function contentOf(bytes: Buffer | null, decode: Decode): Promise<Content | null> {
  if (!bytes) return null;
  const decoded = await decode(bytes);
  if (!decoded) return plain(bytes, MAX_SHOWN_BYTES);
  const { text, isCut } = plain(Buffer.from(decoded.text), MAX_SHOWN_BYTES);
  return { form: 'decoded', text, isCut, sizeBytes: bytes.length, schema: decoded.schema };
}

export async function contentsOf(
  { key, value, headers }: Pick<StoredRecord, 'key' | 'value' | 'headers'>,
  decode: Decode,
): Promise<RecordContents> {
  return {
    key: await contentOf(key, decode),
    value: await contentOf(value, decode),
    headers: headers.slice(0, MAX_HEADERS).map((header) => ({
      key: header.key.slice(0, MAX_HEADER_BYTES),
      value: header.value && plain(header.value, MAX_HEADER_BYTES),
    })),
    headerCount: headers.length,
  };
}
