/**
 * Checks bytes against a type without building their value. avsc's reader believes the counts that it reads and notices
 * the end of its input only afterwards, so a few wrong bytes would cost it gigabytes.
 */
import { isUtf8 } from 'node:buffer';
import type { Type, types } from 'avsc';
import { MAX_RECORD_DEPTH } from '../limits.ts';
import { kindOfType } from './avro-resolution.ts';

/** Items such as null take no bytes, so the input's size does not bound their number. */
const MAX_EMPTY_ITEMS = 1_000_000;

class Walk {
  at = 0;
  private itemsLeft: number;
  private readonly path: string[] = [];

  constructor(private readonly bytes: Buffer) {
    this.itemsLeft = bytes.length + MAX_EMPTY_ITEMS;
  }

  value(type: Type, depth: number): void {
    if (depth > MAX_RECORD_DEPTH) throw new Error(`it is nested more than ${MAX_RECORD_DEPTH} deep`);
    switch (kindOfType(type)) {
      case 'boolean':
        if (this.bytes[this.skip(1)]! > 1) this.fail('is not a boolean');
        return;
      case 'int': {
        const value = this.long();
        if (value !== (value | 0)) this.fail('is too large for an int');
        return;
      }
      case 'long':
        return void this.long();
      case 'float':
        return void this.skip(4);
      case 'double':
        return void this.skip(8);
      case 'bytes':
        return void this.skip(this.long());
      case 'string':
        return this.string();
      case 'fixed':
        return void this.skip((type as types.FixedType).size);
      case 'enum':
        return void this.choice((type as types.EnumType).symbols, 'symbol');
      case 'union':
        return this.value(this.choice((type as types.WrappedUnionType).types, 'branch'), depth);
      case 'array':
        return this.blocks(() => this.value((type as types.ArrayType).itemsType, depth + 1));
      case 'map':
        return this.blocks(() => {
          this.string();
          this.value((type as types.MapType).valuesType as Type, depth + 1);
        });
      case 'record':
        for (const field of (type as types.RecordType).fields) {
          this.path.push(field.name);
          this.value(field.type, depth + 1);
          this.path.pop();
        }
    }
  }

  private blocks(item: () => void): void {
    for (let count; (count = this.long()) !== 0;) {
      // A negative count is followed by the block's size.
      if (count < 0) this.long();
      count = Math.abs(count);
      if ((this.itemsLeft -= count) < 0) this.fail(`claims ${count} items`);
      while (count-- > 0) item();
    }
  }

  private choice<T>(options: readonly T[], noun: string): T {
    const index = this.long();
    return options[index] ?? this.fail(`has no ${noun} number ${index}`);
  }

  private string(): void {
    const start = this.skip(this.long());
    if (!isUtf8(this.bytes.subarray(start, this.at))) this.fail('is not UTF-8');
  }

  /** Rounded above 2^53, where only its size matters. */
  private long(): number {
    let zigzag = 0;
    for (let index = 0, scale = 1; index < 10; index++, scale *= 128) {
      const byte = this.bytes[this.skip(1)]!;
      zigzag += (byte & 0x7f) * scale;
      if (byte < 0x80) return zigzag % 2 === 0 ? zigzag / 2 : -(zigzag + 1) / 2;
    }
    return this.fail('has a number of more than 10 bytes');
  }

  /** Returns where the skipped bytes start. */
  private skip(sizeBytes: number): number {
    if (sizeBytes < 0) this.fail('has a negative length');
    if (sizeBytes > this.bytes.length - this.at) this.fail('is cut short');
    return (this.at += sizeBytes) - sizeBytes;
  }

  private fail(problem: string): never {
    throw new Error(`${this.path.length > 0 ? `the field ${this.path.join('.')}` : 'it'} ${problem}`);
  }
}

export function checkDatum(type: Type, payload: Buffer): void {
  const walk = new Walk(payload);
  walk.value(type, 0);
  if (walk.at < payload.length) throw new Error(`${payload.length - walk.at} bytes follow its end`);
}
