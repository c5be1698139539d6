import { NO_ROW } from './row-index.ts';
import type { Rows } from './rows.ts';

/** The rows that wait for a time, earliest first: a binary heap. A row's time does not change while it is here. */
export class Timers {
  size = 0;

  constructor(private readonly rows: Rows) {}

  get first(): number {
    return this.size === 0 ? NO_ROW : this.rows.heap[0]!;
  }

  get firstTimeMs(): number {
    return this.size === 0 ? Infinity : this.rows.timeMs[this.first]!;
  }

  add(row: number): void {
    this.settle(row, this.size++);
  }

  remove(row: number): void {
    const last = this.rows.heap[--this.size]!;
    if (last !== row) this.settle(last, this.rows.heapPlace[row]!);
  }

  /** A row that is here has a new number. */
  moved(to: number): void {
    this.rows.heap[this.rows.heapPlace[to]!] = to;
  }

  /** Puts `row` where it belongs, starting from the free place `place`. */
  private settle(row: number, place: number): void {
    const { heap, heapPlace, timeMs } = this.rows;
    const time = timeMs[row]!;
    for (let parent; place > 0 && timeMs[heap[(parent = (place - 1) >> 1)]!]! > time; place = parent) {
      heapPlace[(heap[place] = heap[parent]!)] = place;
    }
    for (let child; (child = 2 * place + 1) < this.size; place = child) {
      if (child + 1 < this.size && timeMs[heap[child + 1]!]! < timeMs[heap[child]!]!) child++;
      if (timeMs[heap[child]!]! >= time) break;
      heapPlace[(heap[place] = heap[child]!)] = place;
    }
    heap[place] = row;
    heapPlace[row] = place;
  }
}
