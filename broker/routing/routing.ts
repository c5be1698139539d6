import type { BrokerContext } from '../context.ts';
import type { Topics } from '../topics/topics.ts';
import { Forwarding } from './forwarding.ts';
import { Partitions } from './partitions.ts';
import { Publishing } from './publishing.ts';
import { Reading } from './reading.ts';

/**
 * Topics and groups for clients that know nothing of brokers. Any broker answers: it calls the owners, and waits through
 * moves and takeovers. An operation ends when its signal aborts, whose reason must be a WeirError.
 */
export class Routing {
  readonly partitions: Partitions;
  readonly publishing: Publishing;
  readonly reading: Reading;
  private readonly forwarding: Forwarding;

  constructor(context: BrokerContext, { topics }: { topics: Topics }) {
    const forwarding = (this.forwarding = new Forwarding(context));
    this.partitions = new Partitions(context, forwarding, topics);
    this.publishing = new Publishing(context, forwarding, topics, this.partitions);
    this.reading = new Reading(context, forwarding, topics, this.partitions);
  }

  /** Lets this broker see what was changed through another a moment ago. */
  catchUp(signal: AbortSignal): Promise<void> {
    return this.forwarding.catchUp(signal);
  }
}
