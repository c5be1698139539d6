/** A map entry, its text and its time. */
const ENTRY_BYTES = 96;

/** The digests of the dedup ids seen lately, each with the time that it was first seen. Times never fall. */
export class Dedup {
  latestMs = 0;
  private readonly seenAtMs = new Map<string, number>();

  get sizeBytes(): number {
    return this.seenAtMs.size * ENTRY_BYTES;
  }

  get oldestMs(): number {
    return this.seenAtMs.values().next().value ?? Infinity;
  }

  seenSince(digest: string, sinceMs: number): boolean {
    return (this.seenAtMs.get(digest) ?? -Infinity) >= sinceMs;
  }

  remember(digest: string, atMs: number): void {
    this.seenAtMs.delete(digest);
    this.seenAtMs.set(digest, atMs);
    this.latestMs = atMs;
  }

  forget(beforeMs: number): void {
    for (const [digest, atMs] of this.seenAtMs) {
      if (atMs >= beforeMs) return;
      this.seenAtMs.delete(digest);
    }
  }

  entries(): Iterable<[digest: string, atMs: number]> {
    return this.seenAtMs;
  }
}
