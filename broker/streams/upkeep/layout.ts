/** Plans a rewrite: which live blocks go into which new segment, in what order. */
import type { SegmentSource } from '#objectstore/segment-fetch';
import type { Block } from '#objectstore/segment-types';
import type { Scale } from './policy.ts';

export interface Input {
  source: SegmentSource;
  /** The object's bytes, if they came along with the index. */
  whole: Buffer | undefined;
}

/** A block to copy. */
export interface Piece {
  input: Input;
  block: Block;
  /** The block's start, or the stream's if that lies inside the block. */
  startOffset: number;
  /** Where it goes in its output. */
  target: number;
}

export interface Output {
  /** By stream id, then by offset. */
  pieces: Piece[];
  sizeBytes: number;
}

/** A run goes on only where offsets do. What lies between two runs is in a segment outside this rewrite. */
export function continues(previous: Piece | undefined, piece: Piece): boolean {
  return previous?.block.streamId === piece.block.streamId && previous.block.endOffset === piece.startOffset;
}

/** Gives a large stream objects of its own, so that its retention frees them whole. Small streams share, in order. */
export function layOut(piecesByStream: ReadonlyMap<number, Piece[]>, scale: Scale): Output[] {
  const own: Output[] = [];
  const shared: Output[] = [];
  for (const streamId of [...piecesByStream.keys()].sort((a, b) => a - b)) {
    const pieces = piecesByStream.get(streamId)!.sort((a, b) => a.startOffset - b.startOffset);
    const sizeBytes = pieces.reduce((total, { block }) => total + block.sizeBytes, 0);
    if (sizeBytes < scale.ownObjectBytes) {
      pack(shared, pieces, scale.outputBytes);
    } else {
      // Equal parts, so that none is left small.
      const partBytes = sizeBytes / Math.ceil(sizeBytes / scale.outputBytes);
      own.push(...pack([], pieces, partBytes));
    }
  }
  return [...own, ...shared];
}

/** An output ends with the block that takes it to `limitBytes`. */
function pack(outputs: Output[], pieces: readonly Piece[], limitBytes: number): Output[] {
  for (const piece of pieces) {
    let output = outputs.at(-1);
    if (!output || output.sizeBytes >= limitBytes) outputs.push((output = { pieces: [], sizeBytes: 0 }));
    piece.target = output.sizeBytes;
    output.pieces.push(piece);
    output.sizeBytes += piece.block.sizeBytes;
  }
  return outputs;
}

export function countRuns(outputs: readonly Output[]): number {
  let runs = 0;
  for (const { pieces } of outputs) {
    for (const [at, piece] of pieces.entries()) if (!continues(pieces[at - 1], piece)) runs++;
  }
  return runs;
}
