import type { IncomingMessage } from 'node:http';
import { messageOf } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { HttpError } from './errors.ts';

export const MAX_BODY_BYTES = 4 * MiB;
export const MAX_BODY_DEPTH = 64;
/** For all bodies that are being received at once. */
const MAX_RECEIVING_BYTES = 64 * MiB;

function checkDepth(bytes: Buffer): void {
  let depth = 0;
  let quoted = false;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === 0x22) quoted = !quoted;
    else if (quoted) at += byte === 0x5c ? 1 : 0;
    else if (byte === 0x5d || byte === 0x7d) depth--;
    else if ((byte === 0x5b || byte === 0x7b) && ++depth > MAX_BODY_DEPTH) {
      throw new HttpError(400, `the body is nested more than ${MAX_BODY_DEPTH} deep`);
    }
  }
}

/** Reads the bodies of one server's requests. */
export class BodyReader {
  private receivingBytes = 0;

  async json(request: IncomingMessage): Promise<unknown> {
    const bytes = await this.receive(request);
    if (bytes.length === 0) return undefined;
    checkDepth(bytes);
    try {
      // The decoder drops a byte order mark.
      return JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(bytes));
    } catch (error) {
      throw new HttpError(400, `the body is not JSON: ${messageOf(error)}`);
    }
  }

  private async receive(request: IncomingMessage): Promise<Buffer> {
    const tooLarge = `the body is larger than ${MAX_BODY_BYTES / MiB} MiB`;
    if (Number(request.headers['content-length']) > MAX_BODY_BYTES) throw new HttpError(413, tooLarge);
    const chunks: Buffer[] = [];
    let sizeBytes = 0;
    try {
      for await (const chunk of request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
        sizeBytes += chunk.length;
        this.receivingBytes += chunk.length;
        if (sizeBytes > MAX_BODY_BYTES) throw new HttpError(413, tooLarge);
        if (this.receivingBytes > MAX_RECEIVING_BYTES) throw new HttpError(503, 'too many large requests at once');
        chunks.push(chunk);
      }
      return Buffer.concat(chunks);
    } catch (error) {
      // The rest is thrown away as it comes, so that the client gets to read the answer.
      request.resume();
      throw error instanceof HttpError ? error : new HttpError(400, 'the body was cut short');
    } finally {
      this.receivingBytes -= sizeBytes;
    }
  }
}
