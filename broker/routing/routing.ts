import type { BrokerContext } from '../context.ts';
import type { Groups } from '../groups/groups.ts';
import type { Principal } from '../principal.ts';
import type { Topics } from '../topics/topics.ts';
import type { Transactions } from '../transactions/transactions.ts';
import { Consumer, type ConsumerOptions, type ConsumerParts, type ConsumerSignals } from './consumer.ts';
import { Forwarding } from './forwarding.ts';
import { GroupAdmin } from './group-admin.ts';
import { GroupCalls } from './group-calls.ts';
import { Partitions } from './partitions.ts';
import { Publishing } from './publishing.ts';
import { Reading } from './reading.ts';
import { type TransactionalOptions, TransactionalProducer } from './transactional-producer.ts';

/**
 * Topics and groups for clients that know nothing of brokers. Any broker answers: it calls the owners, and waits through
 * moves and takeovers. An operation ends when its signal aborts, whose reason must be a WeirError.
 */
export class Routing {
  readonly partitions: Partitions;
  readonly publishing: Publishing;
  readonly reading: Reading;
  readonly groups: GroupAdmin;
  readonly groupCalls: GroupCalls;
  readonly forwarding: Forwarding;
  private readonly consumerParts: ConsumerParts;

  constructor(
    context: BrokerContext,
    private readonly features: { topics: Topics; groups: Groups; transactions: Transactions },
  ) {
    const { topics, groups } = features;
    const forwarding = (this.forwarding = new Forwarding(context));
    this.partitions = new Partitions(context, forwarding, topics);
    this.publishing = new Publishing(context, forwarding, topics, this.partitions);
    this.reading = new Reading(context, forwarding, topics, this.partitions);
    const calls = (this.groupCalls = new GroupCalls(context, forwarding, groups));
    this.groups = new GroupAdmin(context, forwarding, groups, calls, this.partitions);
    this.consumerParts = { context, calls, partitions: this.partitions, reading: this.reading };
  }

  /** It joins its group when it is run. */
  newConsumer(principal: Principal, options: ConsumerOptions, signals: ConsumerSignals): Consumer {
    return new Consumer(this.consumerParts, principal, options, signals);
  }

  /** Fences the id's earlier holder. Close the producer. */
  startTransacting(options: TransactionalOptions): Promise<TransactionalProducer> {
    return TransactionalProducer.start(this.publishing, this.features.transactions.anywhere, options);
  }

  /** Lets this broker see what was changed through another a moment ago. */
  catchUp(signal: AbortSignal): Promise<void> {
    return this.forwarding.catchUp(signal);
  }
}
