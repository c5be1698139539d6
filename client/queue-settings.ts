/** A subscription's settings, with words where the gRPC API has enums. */
import type { MessageInitShape } from '@bufbuild/protobuf';
import * as wire from '#proto/generated/weir/v1/subscription_pb';
import { badArgument, checkWhole, MAX_INT32, millisecondsOf } from './arguments.ts';
import { plain } from './plain.ts';

const MODES = {
  shared: wire.SubscriptionMode.SHARED,
  key_shared: wire.SubscriptionMode.KEY_SHARED,
  failover: wire.SubscriptionMode.FAILOVER,
  exclusive: wire.SubscriptionMode.EXCLUSIVE,
};
const PRIORITIES = { weighted: wire.PriorityPolicy.WEIGHTED, strict: wire.PriorityPolicy.STRICT };
const EXPIRIES = { drop: wire.ExpiryPolicy.DROP, 'dead-letter': wire.ExpiryPolicy.DEAD_LETTER };
const TESTS = {
  equals: wire.FilterTest.EQUALS,
  'not-equals': wire.FilterTest.NOT_EQUALS,
  prefix: wire.FilterTest.PREFIX,
  exists: wire.FilterTest.EXISTS,
  missing: wire.FilterTest.MISSING,
};

export interface Filter {
  /** The header to test. Without one, the key is tested. */
  header?: string;
  test: keyof typeof TESTS;
  /** Any one of them matches. None for `exists` and `missing`. */
  values?: readonly string[];
}

export interface QueueSettings {
  /** `shared` by default. It cannot be changed later. */
  mode: keyof typeof MODES;
  /** How long a worker has to settle or renew a delivery. 30 s by default. */
  leaseMs: number;
  /** After this many deliveries a record becomes a dead letter. 5 by default; 0 for no limit. */
  maxAttempts: number;
  /** The delay after the first failed attempt. 1 s by default. */
  backoffMs: number;
  /** Each further delay is this many times the last. 2 by default. */
  backoffMultiplier: number;
  /** The longest delay. 10 minutes by default. */
  maxBackoffMs: number;
  /** The share of each delay, 0 to 1, that may be taken off at random. 0.2 by default. */
  backoffJitter: number;
  /** By default `dlq.` and the subscription's name. Empty drops dead letters. */
  deadLetterTopic: string;
  /** `weighted` by default. */
  priorities: keyof typeof PRIORITIES;
  /** A record with no expiry of its own expires this long after it is due. 0, the default, for never. */
  ttlMs: number;
  /** `drop` by default. */
  onExpiry: keyof typeof EXPIRIES;
  /** How long a dedup id is remembered. 5 minutes by default. */
  dedupWindowMs: number;
  /** A record is delivered only if it passes them all. */
  filters: readonly Filter[];
  /** Deliveries a second, across all brokers. 0, the default, for no limit. */
  maxPerSecond: number;
  /** Open leases, across all brokers. 0, the default, for no limit. */
  maxInFlight: number;
}

export function wordFor<Word extends string, Code>(words: Record<Word, Code>, code: Code): Word {
  return (Object.keys(words) as Word[]).find((word) => words[word] === code) ?? (String(code) as Word);
}

function codeFor<Code>(name: string, words: Record<string, Code>, word: string | undefined): Code | undefined {
  if (word === undefined) return undefined;
  if (Object.hasOwn(words, word)) return words[word];
  throw badArgument(`${name} must be one of ${Object.keys(words).join(', ')}, not ${JSON.stringify(word)}`);
}

export function wireSettings(
  settings: Partial<QueueSettings>,
): MessageInitShape<typeof wire.SubscriptionSettingsSchema> {
  const converted = {
    mode: codeFor('mode', MODES, settings.mode),
    leaseMs: checkWhole('leaseMs', settings.leaseMs, 0, MAX_INT32),
    maxAttempts: checkWhole('maxAttempts', settings.maxAttempts, 0, MAX_INT32),
    backoffMs: millisecondsOf('backoffMs', settings.backoffMs),
    backoffMultiplier: settings.backoffMultiplier,
    maxBackoffMs: millisecondsOf('maxBackoffMs', settings.maxBackoffMs),
    backoffJitter: settings.backoffJitter,
    deadLetterTopic: settings.deadLetterTopic,
    priorities: codeFor('priorities', PRIORITIES, settings.priorities),
    ttlMs: millisecondsOf('ttlMs', settings.ttlMs),
    onExpiry: codeFor('onExpiry', EXPIRIES, settings.onExpiry),
    dedupWindowMs: millisecondsOf('dedupWindowMs', settings.dedupWindowMs),
    filters: settings.filters && {
      all: settings.filters.map(({ header, test, values = [] }) => ({
        header,
        test: codeFor("a filter's test", TESTS, test),
        values: [...values],
      })),
    },
    maxPerSecond: settings.maxPerSecond,
    maxInFlight: checkWhole('maxInFlight', settings.maxInFlight, 0, MAX_INT32),
  } satisfies Record<keyof QueueSettings, unknown>;
  const unknown = Object.keys(settings).find((name) => !Object.hasOwn(converted, name));
  if (unknown !== undefined) {
    throw badArgument(`a subscription has no setting ${unknown}; there are ${Object.keys(converted).join(', ')}`);
  }
  return converted;
}

export function settingsOf(settings: wire.SubscriptionSettings): QueueSettings {
  const filters = plain(settings.filters?.all ?? []);
  return {
    // An answer has every field set.
    ...(plain(settings) as unknown as QueueSettings),
    mode: wordFor(MODES, settings.mode),
    priorities: wordFor(PRIORITIES, settings.priorities),
    onExpiry: wordFor(EXPIRIES, settings.onExpiry),
    filters: filters.map((filter) => ({ ...filter, test: wordFor(TESTS, filter.test) })),
  };
}
