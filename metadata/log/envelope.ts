/** The bytes of every metadata object: a checksummed header, JSON, and the rows' binary fields. See docs/formats.md. */
import { constants, deflateRawSync, inflateRawSync } from 'node:zlib';
import { crc32c } from '#runtime/crc32c';
import { corrupt, WeirError } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { Effect, Fields } from '../replica/effects.ts';

export const METADATA_FORMAT_VERSION = 1;

const MAGIC = { entry: 'WMLE', snapshot: 'WMSN', floor: 'WMFL', head: 'WMHD' };
export type EnvelopeKind = keyof typeof MAGIC;

const CRC_AT = 4;
const VERSION_AT = 8;
const CODEC_AT = 10;
const TEXT_LENGTH_AT = 12;
const HEADER_BYTES = 16;
const PLAIN = 0;
const DEFLATE = 1;
const COMPRESS_FROM_BYTES = 2 * KiB;
/** About the longest string that V8 makes, so any text that was written can be read. */
const MAX_TEXT_BYTES = 512 * MiB;

type BlobPlace = [effect: number, row: number, field: string, sizeBytes: number];

export interface Contents<Header> {
  header: Header;
  effects: Effect[];
}

function fieldsOf(effect: Effect): Fields[] {
  return effect.op === 'put' ? effect.rows : effect.op === 'patch' ? [effect.fields] : [];
}

/** The effect with its binary fields set to null. They are added to `blobs`, and their places to `places`. */
function withoutBlobs(effect: Effect, effectAt: number, blobs: Buffer[], places: BlobPlace[]): Effect {
  const strip = <F extends Fields>(fields: F, rowAt: number): F => {
    let rest = fields;
    for (const field in fields) {
      const value = fields[field];
      if (!Buffer.isBuffer(value)) continue;
      blobs.push(value);
      places.push([effectAt, rowAt, field, value.length]);
      rest = { ...rest, [field]: null };
    }
    return rest;
  };
  if (effect.op === 'put') return { ...effect, rows: effect.rows.map(strip) };
  return effect.op === 'patch' ? { ...effect, fields: strip(effect.fields, 0) } : effect;
}

export function encodeEnvelope(kind: EnvelopeKind, header: object, effects: readonly Effect[] = []): Buffer {
  const blobs: Buffer[] = [];
  const places: BlobPlace[] = [];
  const textual = effects.map((effect, at) => withoutBlobs(effect, at, blobs, places));
  const json = Buffer.from(JSON.stringify({ header, effects: textual, blobs: places }));
  const codec = json.length < COMPRESS_FROM_BYTES ? PLAIN : DEFLATE;
  return seal(kind, codec, [codec === PLAIN ? json : deflateRawSync(json, { level: 1 })], blobs);
}

/** Makes an envelope one effect at a time, so that a large one need not hold up the event loop. */
export class EnvelopeBuilder {
  private readonly text: Buffer[];
  private readonly placesText: Buffer[] = [];
  private readonly blobs: Buffer[] = [];
  private effectCount = 0;
  private textBytes = 0;

  constructor(
    private readonly kind: EnvelopeKind,
    header: object,
    private readonly maxTextBytes = MAX_TEXT_BYTES - KiB,
  ) {
    this.text = [this.part(`{"header":${JSON.stringify(header)},"effects":[`)];
  }

  add(effect: Effect): void {
    const blobs: Buffer[] = [];
    const places: BlobPlace[] = [];
    const json = JSON.stringify(withoutBlobs(effect, this.effectCount, blobs, places));
    this.text.push(this.part(this.effectCount++ > 0 ? `,${json}` : json));
    if (places.length === 0) return;
    const list = JSON.stringify(places).slice(1, -1);
    this.placesText.push(this.part(this.placesText.length > 0 ? `,${list}` : list));
    this.blobs.push(Buffer.concat(blobs));
  }

  finish(): Buffer {
    const text = [...this.text, this.part('],"blobs":['), ...this.placesText, deflateRawSync(']}')];
    return seal(this.kind, DEFLATE, text, this.blobs);
  }

  /** Blocks that end on a byte and do not end the stream, so that such parts join into one. */
  private part(text: string): Buffer {
    this.textBytes += Buffer.byteLength(text);
    if (this.textBytes > this.maxTextBytes) {
      throw new WeirError(
        'invalid',
        `a metadata ${this.kind} of over ${this.maxTextBytes} bytes could not be read back`,
      );
    }
    return deflateRawSync(text, { level: 1, finishFlush: constants.Z_SYNC_FLUSH });
  }
}

function seal(kind: EnvelopeKind, codec: number, text: readonly Buffer[], blobs: readonly Buffer[]): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(HEADER_BYTES), ...text, ...blobs]);
  const textBytes = text.reduce((sum, part) => sum + part.length, 0);
  bytes.write(MAGIC[kind], 'latin1');
  bytes.writeUInt16BE(METADATA_FORMAT_VERSION, VERSION_AT);
  bytes.writeUInt16BE(codec, CODEC_AT);
  bytes.writeUInt32BE(textBytes, TEXT_LENGTH_AT);
  bytes.writeUInt32BE(crc32c(bytes, VERSION_AT), CRC_AT);
  return bytes;
}

/** `place` names the object in errors. */
export function decodeEnvelope<Header>(kind: EnvelopeKind, bytes: Buffer, place: string): Contents<Header> {
  const isIntact =
    bytes.length >= HEADER_BYTES &&
    bytes.toString('latin1', 0, CRC_AT) === MAGIC[kind] &&
    bytes.readUInt32BE(CRC_AT) === crc32c(bytes, VERSION_AT);
  if (!isIntact) throw corrupt(`${place} is damaged: its checksum does not match`);
  const version = bytes.readUInt16BE(VERSION_AT);
  if (version !== METADATA_FORMAT_VERSION) {
    throw corrupt(`${place} has format version ${version}, which this release does not read; upgrade Weir`);
  }
  try {
    let at = HEADER_BYTES + bytes.readUInt32BE(TEXT_LENGTH_AT);
    const text = bytes.subarray(HEADER_BYTES, at);
    const json =
      bytes.readUInt16BE(CODEC_AT) === PLAIN ? text : inflateRawSync(text, { maxOutputLength: MAX_TEXT_BYTES });
    const { header, effects, blobs } = JSON.parse(json.toString()) as Contents<Header> & { blobs: BlobPlace[] };
    for (const [effectAt, rowAt, field, sizeBytes] of blobs) {
      fieldsOf(effects[effectAt]!)[rowAt]![field] = bytes.subarray(at, (at += sizeBytes));
    }
    return { header, effects };
  } catch (cause) {
    throw corrupt(`${place} is damaged: its contents cannot be read`, cause);
  }
}
