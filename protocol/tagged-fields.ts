/** What the generated codecs use for a struct that has tagged fields of its own. */
import type { Reader } from './reader.ts';
import { Writer } from './writer.ts';

/** Calls `read` for each tagged field, with the reader confined to that field. What it leaves unread is skipped. */
export function readTags(reader: Reader, read: (tag: number) => void): void {
  const structEnd = reader.end;
  for (let count = reader.tagCount(); count > 0; count--) {
    const tag = reader.uvarint();
    const start = reader.skip(reader.uvarint());
    reader.end = reader.at;
    reader.at = start;
    read(tag);
    reader.at = reader.end;
    reader.end = structEnd;
  }
}

/** Collects a struct's tagged fields, which are added in rising order of tag. */
export class Tags {
  private readonly fields: { tag: number; value: Writer }[] = [];

  /** Returns the writer for the field's value. */
  add(tag: number): Writer {
    const value = new Writer();
    this.fields.push({ tag, value });
    return value;
  }

  writeTo(writer: Writer): void {
    writer.uvarint(this.fields.length);
    for (const { tag, value } of this.fields) writer.tagged(tag, value);
  }
}
