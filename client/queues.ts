import type * as wire from '#proto/generated/weir/v1/subscription_pb';
import { DeadLetterReason, SubscriptionService } from '#proto/generated/weir/v1/subscription_pb';
import { kindOf } from '#runtime/errors';
import { type Position, wirePosition } from './arguments.ts';
import type { Link } from './link.ts';
import { pagesOf, type Plain, plain } from './plain.ts';
import { type QueueSettings, settingsOf, wireSettings, wordFor } from './queue-settings.ts';
import { StoredRecord } from './records.ts';

export interface NewSubscription extends Partial<QueueSettings> {
  /** It must exist. */
  topic: string;
  /** 'latest' by default, so that only later records are delivered. */
  from?: Position;
}

export interface Subscription extends Omit<Plain<wire.Subscription>, 'settings'> {
  settings: QueueSettings;
}

export type QueueCounts = Plain<wire.QueueCounts>;

export interface QueueStats extends QueueCounts {
  /** Connected to any broker, those on stand-by included. It may be a second or two behind. */
  workers: number;
  partitions: (QueueCounts & Omit<Plain<wire.PartitionQueueStats>, 'counts'>)[];
  /** Sentences for an operator. */
  warnings: string[];
}

const { method } = SubscriptionService;
const REASONS = {
  'max-attempts': DeadLetterReason.MAX_ATTEMPTS,
  rejected: DeadLetterReason.REJECTED,
  expired: DeadLetterReason.EXPIRED,
};

/** A record that a subscription gave up. Its topic, partition, offset and timestamp are those of the original. */
export class DeadLetter extends StoredRecord {
  /** The id that its deliveries had. */
  readonly id: string;
  readonly attempts: number;
  readonly reason: keyof typeof REASONS;
  readonly lastError: string;
  readonly deadAtMs: number;

  constructor(letter: wire.DeadLetter) {
    const { topic, partition, offset, timestampMs } = letter.origin!;
    super(topic, partition, { ...letter, offset, timestampMs });
    this.id = letter.id;
    this.attempts = letter.attempts;
    this.reason = wordFor(REASONS, letter.reason);
    this.lastError = letter.lastError;
    this.deadAtMs = Number(letter.deadAtMs);
  }
}

function subscriptionOf({ subscription }: { subscription?: wire.Subscription }): Subscription {
  return { ...plain(subscription!), settings: settingsOf(subscription!.settings!) };
}

/** Subscriptions: each makes a topic a work queue, and leaves the topic's other readers alone. */
export class Queues {
  constructor(private readonly link: Link) {}

  /** Fails with SUBSCRIPTION_ALREADY_EXISTS if it does. */
  async create(name: string, { topic, from, ...settings }: NewSubscription): Promise<Subscription> {
    const request = { name, topic, from: wirePosition(from), settings: wireSettings(settings) };
    return subscriptionOf(await this.link.callOnce(method.createSubscription, request));
  }

  async list({ topic }: { topic?: string } = {}): Promise<Subscription[]> {
    const all: Subscription[] = [];
    for await (const page of pagesOf((pageToken) => this.link.call(method.listSubscriptions, { topic, pageToken }))) {
      all.push(...page.subscriptions.map((subscription) => subscriptionOf({ subscription })));
    }
    return all;
  }

  async describe(name: string): Promise<Subscription> {
    return subscriptionOf(await this.link.call(method.getSubscription, { name }));
  }

  /** Changes the settings that are given. */
  async update(name: string, settings: Partial<QueueSettings>): Promise<Subscription> {
    return subscriptionOf(await this.link.call(method.updateSubscription, { name, settings: wireSettings(settings) }));
  }

  async stats(name: string): Promise<QueueStats> {
    const { counts, partitions, ...rest } = plain(await this.link.call(method.getSubscriptionStats, { name }));
    return { ...counts!, ...rest, partitions: partitions.map(({ counts, ...place }) => ({ ...place, ...counts! })) };
  }

  /** Stops deliveries. Jobs that are running can still be settled. */
  async pause(name: string): Promise<Subscription> {
    return subscriptionOf(await this.link.call(method.pauseSubscription, { name }));
  }

  async resume(name: string): Promise<Subscription> {
    return subscriptionOf(await this.link.call(method.resumeSubscription, { name }));
  }

  /** Drops all that is unfinished, and resolves with how many that was. The topic keeps the records. */
  async purge(name: string): Promise<number> {
    return Number((await this.link.callOnce(method.purgeSubscription, { name })).purged);
  }

  /** Forgets leases, retries and dedup ids, and delivers every record from a position on. */
  async seek(name: string, to: Position): Promise<void> {
    await this.link.callOnce(method.seekSubscription, { name, to: wirePosition(to) });
  }

  /** Those that have not been redriven, oldest first. */
  async *deadLetters(name: string): AsyncGenerator<DeadLetter> {
    for await (const page of pagesOf((pageToken) => this.link.call(method.listDeadLetters, { name, pageToken }))) {
      for (const letter of page.deadLetters) yield new DeadLetter(letter);
    }
  }

  /** Puts dead letters back into this subscription alone: those with these ids, or all. Resolves with their count. */
  async redrive(
    name: string,
    { ids, onProgress }: { ids?: readonly string[]; onProgress?: (redriven: number) => void } = {},
  ): Promise<number> {
    // To the broker, no ids means all.
    if (ids?.length === 0) return 0;
    let redriven = 0;
    await this.link.persist(
      async (connection) => {
        const before = redriven;
        for await (const progress of connection.serverStream(method.redrive, { name, ids: ids?.slice() })) {
          redriven = before + Number(progress.redriven);
          onProgress?.(redriven);
        }
      },
      { repeats: (error) => kindOf(error) === 'retriable' },
    );
    return redriven;
  }

  /** Its topic and its dead-letter topic stay. */
  async delete(name: string): Promise<void> {
    await this.link.callOnce(method.deleteSubscription, { name });
  }
}
