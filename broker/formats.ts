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
} as const;
