import { InterceptingCall, type Interceptor } from '@grpc/grpc-js';

/**
 * Bounds by bytes the responses of one call that wait to be taken. grpc-js alone holds sixteen, whatever their size, and
 * a reader that starts would pull them all from the broker at once.
 */
export class ReadAhead {
  private readonly sizes: number[] = [];
  private heldBytes = 0;
  private heldRead: (() => void) | undefined;

  constructor(private readonly maxBytes: number) {}

  readonly interceptor: Interceptor = (options, nextCall) => {
    const call = new InterceptingCall(nextCall(options));
    const startRead = call.startRead.bind(call);
    call.startRead = () => {
      this.heldRead = startRead;
      this.release();
    };
    return call;
  };

  arrived(sizeBytes: number): void {
    this.sizes.push(sizeBytes);
    this.heldBytes += sizeBytes;
  }

  taken(): void {
    this.heldBytes -= this.sizes.shift()!;
    this.release();
  }

  private release(): void {
    const { heldRead } = this;
    if (this.heldBytes >= this.maxBytes) return;
    this.heldRead = undefined;
    heldRead?.();
  }
}
