/** The lines of a text, as people and their programs save it. */
import { isUtf8 } from 'node:buffer';
import { MiB } from '#runtime/sizes';
import { refusal } from '../settings/values.ts';

export interface Line {
  /** From 1, blank lines counted, as an editor shows it. */
  number: number;
  text: string;
}

export const MAX_LINE_BYTES = 32 * MiB;
const LF = 0x0a;
const CR = 0x0d;
const ENCODINGS_BY_MARK: Record<string, string> = { fffe: 'utf-16le', feff: 'utf-16be', efbb: 'utf-8' };

/** A byte order mark wins over `encoding`. UTF-8 passes as it is, so that a bad byte can be traced to its line. */
async function* asUtf8(chunks: AsyncIterable<Buffer>, encoding: string): AsyncGenerator<Buffer> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let head: Buffer = Buffer.alloc(0);
  const convert = (bytes: Buffer, stream: boolean): Buffer => {
    decoder ??= new TextDecoder(ENCODINGS_BY_MARK[bytes.toString('hex', 0, 2)] ?? encoding, { fatal: true });
    try {
      return decoder.encoding === 'utf-8' ? bytes : Buffer.from(decoder.decode(bytes, { stream }));
    } catch {
      throw refusal(`the input is not valid ${decoder.encoding}`);
    }
  };
  for await (const chunk of chunks) {
    if (decoder) yield convert(chunk, true);
    else if ((head = Buffer.concat([head, chunk])).length >= 2) yield convert(head, true);
  }
  yield convert(decoder ? Buffer.alloc(0) : head, false);
}

/** Lines end at LF, CRLF or CR, or with the input. Blank lines are skipped, and so is a byte order mark before a line. */
export async function* linesOf(chunks: AsyncIterable<Buffer>, encoding = 'utf-8'): AsyncGenerator<Line> {
  let number = 1;
  let parts: Buffer[] = [];
  let sizeBytes = 0;
  let followsCr = false;
  const add = (part: Buffer): void => {
    parts.push(part);
    sizeBytes += part.length;
    if (sizeBytes > MAX_LINE_BYTES) throw refusal(`line ${number}: longer than ${MAX_LINE_BYTES / MiB} MiB`);
  };
  const end = (): Line | undefined => {
    const bytes = parts.length === 1 ? parts[0]! : Buffer.concat(parts);
    if (!isUtf8(bytes) || bytes.includes(0)) {
      const remedies =
        'name its encoding, as in --encoding windows-1252 or utf-16le, or send bytes by --format records';
      throw refusal(`line ${number}: not UTF-8 text${bytes.includes(0) ? ' (it has a zero byte)' : ''}; ${remedies}`);
    }
    const line = { number: number++, text: bytes.toString().replace(/^\uFEFF+/, '') };
    [parts, sizeBytes] = [[], 0];
    return line.text.trim() === '' ? undefined : line;
  };
  for await (const chunk of asUtf8(chunks, encoding)) {
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (byte === CR || (byte === LF && !followsCr)) {
        add(chunk.subarray(start, at));
        const line = end();
        if (line) yield line;
      }
      if (byte === CR || byte === LF) start = at + 1;
      followsCr = byte === CR;
    }
    if (start < chunk.length) add(chunk.subarray(start));
  }
  const last = end();
  if (last) yield last;
}
