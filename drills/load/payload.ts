/** Records that vouch for themselves: the key names the writer and the sequence number, and those decide the value. */
import { createHash } from 'node:crypto';

const STARTS = 65_521;
const KEY = /^(\d+)\/(\d+)$/;

export class Payloads {
  /** Incompressible, and the same in every process. */
  private readonly noise: Buffer;

  constructor(readonly sizeBytes: number) {
    this.noise = createHash('shake256', { outputLength: STARTS + sizeBytes }).digest();
  }

  record(writer: number, sequence: number): { key: string; value: Buffer } {
    return { key: `${writer}/${sequence}`, value: this.valueOf(writer, sequence) };
  }

  /** Undefined unless the key and the value are those of a record. */
  identify(record: {
    key: Buffer | null;
    value: Buffer | null;
  }): { id: string; writer: number; sequence: number } | undefined {
    const match = KEY.exec(record.key?.toString('latin1') ?? '');
    if (!match) return undefined;
    const [writer, sequence] = [Number(match[1]), Number(match[2])];
    return record.value?.equals(this.valueOf(writer, sequence)) ? { id: match[0], writer, sequence } : undefined;
  }

  private valueOf(writer: number, sequence: number): Buffer {
    const start = (sequence * 7919 + writer * 104_729) % STARTS;
    return this.noise.subarray(start, start + this.sizeBytes);
  }
}
