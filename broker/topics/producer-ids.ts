/** Producer ids, unique in the cluster for ever. A broker takes a block from the metadata and hands it out from memory. */
import type { BrokerContext } from '../context.ts';
import { retriable } from '#runtime/errors';
import { withTimeout } from './deadline.ts';
import { asRefusal } from './outcome.ts';

const COUNTER = 'producerId';
const BLOCK_SIZE = 100_000;
const BLOCK_WAIT_MS = 10_000;

export class ProducerIds {
  private nextId = 0;
  private endId = 0;
  private refilling: Promise<void> | undefined;

  constructor(
    private readonly context: BrokerContext,
    private readonly stop: AbortSignal,
  ) {}

  async take(): Promise<number> {
    while (this.nextId === this.endId) {
      this.refilling ??= this.refill().finally(() => (this.refilling = undefined));
      await this.refilling;
    }
    return this.nextId++;
  }

  private async refill(): Promise<void> {
    const { metadata, runtime } = this.context;
    try {
      this.nextId = await withTimeout({ clock: runtime.clock, stop: this.stop, timeoutMs: BLOCK_WAIT_MS }, (signal) =>
        metadata.change((draft) => draft.allocate(COUNTER, BLOCK_SIZE), { signal }),
      );
      this.endId = this.nextId + BLOCK_SIZE;
    } catch (error) {
      // Every client retries this code; some take a time-out here for fatal.
      throw retriable('COORDINATOR_LOAD_IN_PROGRESS', `No producer id is to be had now: ${asRefusal(error).message}`);
    }
  }
}
