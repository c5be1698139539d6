import type { View } from '#metadata/types';

/**
 * The newest version of each stored and peer format that this release reads. Every incarnation announces these in the
 * metadata, and a format may be written at a version only once every live incarnation has announced it.
 */
export const FORMATS = {
  walFrame: 1,
  journal: 1,
  segment: 1,
  metadata: 1,
  peer: 1,
  subscription: 2,
} as const;

/** A format that an incarnation does not name, it reads at version 1. */
export function isWritable(view: View, format: keyof typeof FORMATS, version: number): boolean {
  for (const { state, formats } of view.incarnations.all()) {
    if (state === 'live' && (formats[format] ?? 1) < version) return false;
  }
  return true;
}
