/** Sends a worker's settlements in batches, and again through failures until each has an answer or is out of time. */
import type { MessageInitShape } from '@bufbuild/protobuf';
import { QueueService, type SettlementSchema } from '#proto/generated/weir/v1/queue_pb';
import { WeirError } from '#runtime/errors';
import { Backoff, type Link } from './link.ts';

export type Settlement = MessageInitShape<typeof SettlementSchema>;

/** Two, so that one batch gathers while another waits for the disk. */
const MAX_CALLS = 2;
/** With the longest error texts, these still fit gRPC's 4 MiB. */
const MAX_CALL_SETTLEMENTS = 10_000;
const MAX_CALL_ERRORS = 500;

export class Settler<Item> {
  private items: Item[] = [];
  private settlements: Settlement[] = [];
  private calls = 0;
  private isDue = false;
  /** How many settlements have no outcome yet. */
  pending = 0;

  constructor(
    private readonly link: Link,
    private readonly subscription: string,
    private readonly listener: {
      /** Without an error, the settlement is safe. */
      settled(item: Item, settlement: Settlement, error?: WeirError): void;
      /** Some settlements have had their outcomes. */
      progressed(): void;
    },
  ) {}

  add(item: Item, settlement: Settlement): void {
    this.items.push(item);
    this.settlements.push(settlement);
    this.pending++;
    if (this.isDue || this.calls === MAX_CALLS) return;
    this.isDue = true;
    setImmediate(() => {
      this.isDue = false;
      this.dispatch();
    });
  }

  private dispatch(): void {
    while (this.calls < MAX_CALLS && this.items.length > 0) {
      let count = 0;
      const most = Math.min(this.items.length, MAX_CALL_SETTLEMENTS);
      for (let errors = 0; count < most && errors < MAX_CALL_ERRORS; count++) {
        if (this.settlements[count]!.error) errors++;
      }
      this.calls++;
      void this.send(this.items.splice(0, count), this.settlements.splice(0, count)).finally(() => {
        this.calls--;
        this.dispatch();
        this.listener.progressed();
      });
    }
  }

  private async send(items: Item[], settlements: Settlement[]): Promise<void> {
    const deadlineMs = performance.now() + this.link.timeoutMs;
    const backoff = new Backoff();
    for (;;) {
      const errors = await settle(this.link, this.subscription, settlements).catch((error: WeirError) =>
        settlements.map(() => error),
      );
      const isLast = performance.now() > deadlineMs;
      const again: number[] = [];
      for (let index = 0; index < items.length; index++) {
        const error = errors[index];
        if (error && !isLast && this.link.mayPass(error)) {
          again.push(index);
        } else {
          this.pending--;
          this.listener.settled(items[index]!, settlements[index]!, error);
        }
      }
      if (again.length === 0) return;
      [items, settlements] = [again.map((index) => items[index]!), again.map((index) => settlements[index]!)];
      await backoff.pause();
    }
  }
}

/** The errors, at the indexes of the settlements that failed. */
async function settle(link: Link, subscription: string, settlements: Settlement[]): Promise<(WeirError | undefined)[]> {
  const { failed } = await link.call(QueueService.method.settle, { subscription, settlements });
  const errors: WeirError[] = [];
  for (const { index, failure } of failed) {
    const { retriable, message, name } = failure!;
    errors[index] = new WeirError(retriable ? 'unknown-outcome' : 'invalid', message, { code: name });
  }
  return errors;
}
