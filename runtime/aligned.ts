import { KiB } from './sizes.ts';

/** Direct I/O wants memory addresses, file positions and lengths that are multiples of this. */
export const BLOCK_BYTES = 4 * KiB;

const WASM_PAGE_BYTES = 64 * KiB;

// TypeScript declares WebAssembly only in its browser libraries.
declare const WebAssembly: {
  Memory: new (pages: { initial: number; maximum: number }) => { buffer: ArrayBuffer };
};

/**
 * Zeroed memory that starts on a block boundary, which is the only way to get it without an addon. A page costs nothing
 * until it is touched, but each call reserves gigabytes of address space: make a few and keep them.
 */
export function alignedBuffer(sizeBytes: number): Buffer {
  const pages = Math.ceil(sizeBytes / WASM_PAGE_BYTES);
  return Buffer.from(new WebAssembly.Memory({ initial: pages, maximum: pages }).buffer, 0, sizeBytes);
}

export function alignDown(position: number): number {
  return position - (position % BLOCK_BYTES);
}

export function alignUp(position: number): number {
  return alignDown(position + BLOCK_BYTES - 1);
}
