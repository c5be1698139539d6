/** The files of one log, and its descriptor. docs/formats.md has the layout. */
import { crc32c } from '#runtime/crc32c';
import { corrupt, WeirError } from '#runtime/errors';

/** Of the identity file, the descriptor and the frames alike. */
export const WAL_VERSION = 1;

export interface Descriptor {
  readonly tag: number;
  /** File n holds the positions from n times this. */
  readonly fileBytes: number;
  /** The log was durable at least this far. No later frame vouches for the last commit, so this does. */
  readonly durablePosition: number;
  /** Where a scan starts, unless its caller knows better. */
  readonly startPosition: number;
}

/** Well within one sector, so that rewriting it in place cannot tear it. */
const DESCRIPTOR_BYTES = 36;

export function descriptorPath(logPath: string): string {
  return `${logPath}/descriptor`;
}

export function framesPath(logPath: string, index: number): string {
  return `${logPath}/${String(index).padStart(10, '0')}.frames`;
}

/** Undefined for any other name than that of a frames file. */
export function framesIndexOf(name: string): number | undefined {
  return /^\d{10,}\.frames$/.test(name) ? Number.parseInt(name, 10) : undefined;
}

export function encodeDescriptor(target: Buffer, descriptor: Descriptor): void {
  target.writeUInt32LE(WAL_VERSION, 4);
  target.writeUInt32LE(descriptor.tag, 8);
  target.writeDoubleLE(descriptor.fileBytes, 12);
  target.writeDoubleLE(descriptor.durablePosition, 20);
  target.writeDoubleLE(descriptor.startPosition, 28);
  target.writeUInt32LE(crc32c(target, 4, DESCRIPTOR_BYTES), 0);
}

export function decodeDescriptor(bytes: Buffer | undefined, path: string): Descriptor {
  if (!bytes) throw corrupt(`the WAL file ${path} is missing`);
  if (bytes.length < DESCRIPTOR_BYTES || bytes.readUInt32LE(0) !== crc32c(bytes, 4, DESCRIPTOR_BYTES)) {
    throw corrupt(`the WAL file ${path} is damaged`);
  }
  checkVersion(bytes.readUInt32LE(4), path);
  return {
    tag: bytes.readUInt32LE(8),
    fileBytes: bytes.readDoubleLE(12),
    durablePosition: bytes.readDoubleLE(20),
    startPosition: bytes.readDoubleLE(28),
  };
}

export function checkVersion(version: number, path: string): void {
  if (version === WAL_VERSION) return;
  throw new WeirError(
    'invalid',
    `the WAL file ${path} has format version ${version}, and this release reads ${WAL_VERSION}: run the release that wrote it`,
  );
}

/** The part of a range of positions that lies in one file. */
export interface FileSpan {
  index: number;
  /** Where it starts in the file. */
  filePosition: number;
  /** The matching part of the range's buffer. */
  bytes: Buffer;
}

export function spansOf(buffer: Buffer, position: number, fileBytes: number): FileSpan[] {
  const spans: FileSpan[] = [];
  for (let at = 0; at < buffer.length;) {
    const filePosition = (position + at) % fileBytes;
    const bytes = buffer.subarray(at, at + fileBytes - filePosition);
    spans.push({ index: Math.floor((position + at) / fileBytes), filePosition, bytes });
    at += bytes.length;
  }
  return spans;
}
