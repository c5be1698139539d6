/**
 * Scheduled records that have no row, at one bit each. Their times and priorities stay in the log, and are read again a
 * page of offsets at a time.
 *
 * - A page is never empty.
 * - No record of a page is due before the page is.
 */

/** Stored. */
export const PAGE_OFFSETS = 4096;
/** The bits, and the objects around them. */
const PAGE_BYTES = PAGE_OFFSETS / 8 + 320;

export interface Page {
  readonly start: number;
  /** Offset `start + n` is bit `n % 8` of byte `n >> 3`. Stored. */
  readonly bits: Uint8Array;
  count: number;
  dueAtMs: number;
}

export function pageStartOf(offset: number): number {
  return offset - (offset % PAGE_OFFSETS);
}

/** The page's first record at or above `offset`, or Infinity. */
export function nextIn({ start, bits }: Pick<Page, 'start' | 'bits'>, offset: number): number {
  for (let at = Math.max(0, offset - start); at < PAGE_OFFSETS; at++) {
    if (bits[at >> 3]! & (1 << (at & 7))) return start + at;
  }
  return Infinity;
}

export class Parked {
  size = 0;
  /** By their starts. */
  readonly pages = new Map<number, Page>();
  private knownFirstDueAtMs: number | undefined;

  get sizeBytes(): number {
    return this.pages.size * PAGE_BYTES;
  }

  get firstDueAtMs(): number {
    return (this.knownFirstDueAtMs ??= this.earliest()?.dueAtMs ?? Infinity);
  }

  earliest(except?: ReadonlySet<Page>): Page | undefined {
    let found: Page | undefined;
    for (const page of this.pages.values()) {
      if (page.dueAtMs < (found?.dueAtMs ?? Infinity) && !except?.has(page)) found = page;
    }
    return found;
  }

  has(offset: number): boolean {
    const at = offset % PAGE_OFFSETS;
    return ((this.pages.get(offset - at)?.bits[at >> 3] ?? 0) & (1 << (at & 7))) !== 0;
  }

  /** None of them is parked yet, or due before `dueAtMs`. */
  add(start: number, end: number, dueAtMs: number): void {
    for (let offset = start; offset < end; offset++) {
      const at = offset % PAGE_OFFSETS;
      let page = this.pages.get(offset - at);
      if (!page) {
        page = { start: offset - at, bits: new Uint8Array(PAGE_OFFSETS / 8), count: 0, dueAtMs };
        this.pages.set(page.start, page);
      }
      page.bits[at >> 3]! |= 1 << (at & 7);
      page.count++;
      page.dueAtMs = Math.min(page.dueAtMs, dueAtMs);
    }
    this.size += end - start;
    if (dueAtMs < (this.knownFirstDueAtMs ?? 0)) this.knownFirstDueAtMs = dueAtMs;
  }

  /** Passes over those that are not parked. */
  remove(start: number, end: number): void {
    for (let first = pageStartOf(start); this.size > 0 && first < end; first += PAGE_OFFSETS) {
      const page = this.pages.get(first);
      if (page) this.clear(page, start, end);
    }
  }

  removeBelow(offset: number): void {
    for (const page of this.pages.values()) if (page.start < offset) this.clear(page, 0, offset);
  }

  postpone(pageStart: number, dueAtMs: number): void {
    this.pages.get(pageStart)!.dueAtMs = dueAtMs;
    this.knownFirstDueAtMs = undefined;
  }

  private clear(page: Page, start: number, end: number): void {
    const { bits } = page;
    const last = Math.min(PAGE_OFFSETS, end - page.start);
    for (let at = Math.max(0, start - page.start); at < last; at++) {
      if (!(bits[at >> 3]! & (1 << (at & 7)))) continue;
      bits[at >> 3]! &= ~(1 << (at & 7));
      page.count--;
      this.size--;
    }
    if (page.count > 0) return;
    this.pages.delete(page.start);
    this.knownFirstDueAtMs = undefined;
  }
}
