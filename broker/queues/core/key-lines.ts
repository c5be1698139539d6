import { NO_ROW, RowIndex } from './row-index.ts';
import { NONE, type Rows } from './rows.ts';

/** The unfinished records of each key, in a line. Only the head of a line is ever delivered, and only heads leave. */
export class KeyLines {
  private readonly tails: RowIndex;

  constructor(private readonly rows: Rows) {
    this.tails = new RowIndex((row) => rows.key[row]!);
  }

  get sizeBytes(): number {
    return this.tails.sizeBytes;
  }

  /** Puts a row at the end of its key's line, and says where that is. */
  join(row: number, key: number): 'head' | 'behind' {
    const { rows } = this;
    const tail = this.tails.get(key);
    if (tail !== NO_ROW) rows.nextInKey[tail] = rows.offset[row]!;
    this.restore(row, key, NONE);
    return tail === NO_ROW ? 'head' : 'behind';
  }

  restore(row: number, key: number, nextInKey: number): void {
    this.rows.setKey(row, key, nextInKey);
    if (nextInKey === NONE) this.tails.set(key, row);
  }

  /** Takes a head out of its line, and returns the row that follows, if any. */
  leave(row: number): number {
    const { rows } = this;
    const key = rows.keyOf(row);
    if (key === NONE) return NO_ROW;
    const next = rows.nextInKey[row]!;
    if (next !== NONE) return rows.find(next);
    this.tails.delete(key);
    return NO_ROW;
  }

  moved(to: number): void {
    const key = this.rows.keyOf(to);
    if (key !== NONE && this.rows.nextInKey[to] === NONE) this.tails.set(key, to);
  }
}
