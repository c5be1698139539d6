/** The batches of one stream, which lie together in a segment. */
export interface SegmentRun {
  streamId: number;
  /**
   * Where the stream's previous range ended, or where the stream was trimmed. So it is below the first batch's base
   * offset if there is a gap, and may be inside that batch after a trim.
   */
  startOffset: number;
  sizeBytes: number;
}

export interface SegmentRange extends SegmentRun {
  endOffset: number;
  /** Where its batches start in the object. */
  position: number;
  maxTimestamp: number;
}

/** A range, with the object that holds it. */
export interface LocatedRange extends SegmentRange {
  key: string;
  segmentBytes: number;
}

/** A part of a range that is verified as one: whole batches. */
export interface Block extends SegmentRange {
  checksum: number;
}
