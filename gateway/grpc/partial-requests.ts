/** Bounds the memory of requests that have arrived only in part, over all calls. grpc-js bounds each one alone. */
import type { Http2Stream } from 'node:http2';
import type { ServerInterceptingCallInterface } from '@grpc/grpc-js';
import { type WeirError, retriable } from '#runtime/errors';

/** What a piece costs beside its bytes. */
const PIECE_BYTES = 256;
const CROWDED_OUT = retriable('BROKER_NOT_AVAILABLE', 'too many large requests are arriving at once; send it again');

/** It holds a message's pieces, and gives the messages that a piece completes. */
interface Decoder {
  write(piece: Buffer): Buffer[];
}

interface Holder {
  bytes: number;
  drop(): void;
}

export class PartialRequests {
  heldBytes = 0;
  /** The one that has been silent longest comes first, and is the first to be refused. */
  private readonly holders = new Set<Holder>();

  constructor(private readonly limitBytes: number) {}

  /** After `refuse`, the call gets no further request. grpc-js shows no pieces, so this reaches for its decoder. */
  watch(raw: ServerInterceptingCallInterface, refuse: (reason: WeirError) => void): void {
    const inside = raw as unknown as { decoder: Decoder; stream: Http2Stream };
    let decoder: Decoder | undefined = inside.decoder;
    const holder: Holder = {
      bytes: 0,
      drop() {
        decoder = undefined;
        refuse(CROWDED_OUT);
      },
    };
    inside.stream.once('close', () => this.release(holder));
    inside.decoder = {
      write: (piece) => {
        if (!decoder) return [];
        const messages = decoder.write(piece);
        if (messages.length > 0) this.release(holder);
        else this.hold(holder, piece.length + PIECE_BYTES);
        return messages;
      },
    };
  }

  private hold(holder: Holder, bytes: number): void {
    holder.bytes += bytes;
    this.heldBytes += bytes;
    this.holders.delete(holder);
    this.holders.add(holder);
    for (const stalest of this.holders) {
      if (this.heldBytes <= this.limitBytes) return;
      this.release(stalest);
      stalest.drop();
    }
  }

  private release(holder: Holder): void {
    this.heldBytes -= holder.bytes;
    holder.bytes = 0;
    this.holders.delete(holder);
  }
}
