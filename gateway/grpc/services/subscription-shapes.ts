/** Subscriptions and their settings, between the broker's words and the protos' enums. */
import type { DeadLetter, RecordFilter, Subscription, SubscriptionSettings } from '#broker/queues/types';
import {
  DeadLetterReason,
  type DeadLetterSchema,
  ExpiryPolicy,
  type Filter,
  FilterTest,
  PriorityPolicy,
  SubscriptionMode,
  type SubscriptionSchema,
  type SubscriptionSettings as WireSettings,
} from '#proto/generated/weir/v1/subscription_pb';
import { badRequest } from '../errors.ts';
import type { Reply } from '../method.ts';
import { optionalNumber } from '../shapes.ts';

const MODES: Record<SubscriptionSettings['mode'], SubscriptionMode> = {
  shared: SubscriptionMode.SHARED,
  key_shared: SubscriptionMode.KEY_SHARED,
  failover: SubscriptionMode.FAILOVER,
  exclusive: SubscriptionMode.EXCLUSIVE,
};
const PRIORITIES: Record<SubscriptionSettings['priorities'], PriorityPolicy> = {
  weighted: PriorityPolicy.WEIGHTED,
  strict: PriorityPolicy.STRICT,
};
const EXPIRIES: Record<SubscriptionSettings['onExpiry'], ExpiryPolicy> = {
  drop: ExpiryPolicy.DROP,
  'dead-letter': ExpiryPolicy.DEAD_LETTER,
};
const TESTS: Record<RecordFilter['test'], FilterTest> = {
  equals: FilterTest.EQUALS,
  'not-equals': FilterTest.NOT_EQUALS,
  prefix: FilterTest.PREFIX,
  exists: FilterTest.EXISTS,
  missing: FilterTest.MISSING,
};
const REASONS: Record<DeadLetter['reason'], DeadLetterReason> = {
  'max-attempts': DeadLetterReason.MAX_ATTEMPTS,
  rejected: DeadLetterReason.REJECTED,
  expired: DeadLetterReason.EXPIRED,
};

/** Undefined for an enum's zero. */
function wordOf<Word extends string>(field: string, words: Record<Word, number>, value: number): Word | undefined {
  const word = (Object.keys(words) as Word[]).find((each) => words[each] === value);
  if (word === undefined && value !== 0)
    throw badRequest(`The "${field}" is ${value}, which this broker does not know`);
  return word;
}

function filterOf({ header, test, values }: Filter): RecordFilter {
  const word = wordOf('test', TESTS, test);
  if (!word) throw badRequest('A filter needs a "test"');
  return { header: header ?? null, test: word, values };
}

export function settingsOf(settings: WireSettings | undefined): Partial<SubscriptionSettings> {
  if (!settings) return {};
  const { leaseMs, maxAttempts, backoffMultiplier, backoffJitter, deadLetterTopic, maxPerSecond, maxInFlight } =
    settings;
  return {
    ...{ leaseMs, maxAttempts, backoffMultiplier, backoffJitter, deadLetterTopic, maxPerSecond, maxInFlight },
    mode: wordOf('mode', MODES, settings.mode),
    priorities: wordOf('priorities', PRIORITIES, settings.priorities),
    onExpiry: wordOf('on_expiry', EXPIRIES, settings.onExpiry),
    backoffMs: optionalNumber(settings.backoffMs),
    maxBackoffMs: optionalNumber(settings.maxBackoffMs),
    ttlMs: optionalNumber(settings.ttlMs),
    dedupWindowMs: optionalNumber(settings.dedupWindowMs),
    filters: settings.filters?.all.map(filterOf),
  };
}

export function subscriptionOf({ partitions, settings, ...rest }: Subscription): Reply<typeof SubscriptionSchema> {
  return {
    ...rest,
    partitionCount: partitions,
    settings: {
      ...settings,
      mode: MODES[settings.mode],
      priorities: PRIORITIES[settings.priorities],
      onExpiry: EXPIRIES[settings.onExpiry],
      filters: { all: settings.filters.map((filter) => ({ ...filter, test: TESTS[filter.test] })) },
    },
  };
}

export function deadLetterOf({ origin, reason, ...rest }: DeadLetter): Reply<typeof DeadLetterSchema> {
  const { timestamp, ...place } = origin;
  return { ...rest, origin: { ...place, timestampMs: timestamp }, reason: REASONS[reason] };
}
