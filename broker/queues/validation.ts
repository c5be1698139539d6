/** The defaults and bounds of what callers give. Pure. */
import type { RecordFilter, SubscriptionSettings } from '#metadata/rows';
import { type WeirError, invalid } from '#runtime/errors';
import { checkTopicName } from '../topics/names.ts';
import { quoted } from '../topics/outcome.ts';
import { MAX_DELAY_MS, MAX_FILTERS, MAX_FILTER_BYTES, MAX_LEASE_MS, MAX_NAME_LENGTH, MIN_LEASE_MS } from './limits.ts';

const MAX_COUNT = 2 ** 31 - 1;

export function badRequest(message: string): WeirError {
  return invalid('INVALID_REQUEST', message);
}

export function checkInteger(name: string, value: number, min: number, max = Number.MAX_SAFE_INTEGER): void {
  if (Number.isInteger(value) && value >= min && value <= max) return;
  const range = max === Number.MAX_SAFE_INTEGER ? `${min} or more` : `from ${min} to ${max}`;
  throw badRequest(`${name} is ${value}; it must be a whole number, ${range}`);
}

export function checkLeaseMs(leaseMs: number | undefined): void {
  if (leaseMs !== undefined) checkInteger('leaseMs', leaseMs, MIN_LEASE_MS, MAX_LEASE_MS);
}

function checkNumber(name: string, value: number, min: number, max: number): void {
  if (!(value >= min && value <= max)) throw badRequest(`${name} is ${value}; it must be from ${min} to ${max}`);
}

function checkChoice(name: string, value: string, choices: readonly string[]): void {
  if (!choices.includes(value)) throw badRequest(`${name} is ${quoted(value)}, not one of ${choices.join(', ')}`);
}

export function checkName(name: string): void {
  if (name.length <= MAX_NAME_LENGTH && /^[\w.-]+$/.test(name) && name !== '.' && name !== '..') return;
  const rule = `1 to ${MAX_NAME_LENGTH} ASCII letters, digits, ".", "_" and "-"`;
  throw badRequest(`${quoted(name)} is not a valid subscription name: it must be ${rule}`);
}

function checkFilters(filters: readonly RecordFilter[]): void {
  if (filters.length > MAX_FILTERS) throw badRequest(`A subscription may have at most ${MAX_FILTERS} filters`);
  if (Buffer.byteLength(JSON.stringify(filters)) > MAX_FILTER_BYTES) {
    throw badRequest(`A subscription's filters may hold at most ${MAX_FILTER_BYTES} bytes`);
  }
  for (const { test, values } of filters) {
    checkChoice(`A filter's test`, test, ['equals', 'not-equals', 'prefix', 'exists', 'missing']);
    const takesValues = test !== 'exists' && test !== 'missing';
    if (takesValues === values.length > 0) continue;
    throw badRequest(`The filter test ${test} ${takesValues ? 'needs a value' : 'takes no value'}`);
  }
}

export function defaultSettings(name: string): SubscriptionSettings {
  return {
    mode: 'shared',
    leaseMs: 30_000,
    maxAttempts: 5,
    backoffMs: 1000,
    backoffMultiplier: 2,
    maxBackoffMs: 600_000,
    backoffJitter: 0.2,
    deadLetterTopic: `dlq.${name}`,
    priorities: 'weighted',
    ttlMs: 0,
    onExpiry: 'drop',
    dedupWindowMs: 300_000,
    filters: [],
    maxPerSecond: 0,
    maxInFlight: 0,
  };
}

/** `base` with the changes that are given, checked. */
export function changeSettings(
  base: SubscriptionSettings,
  changes: Partial<SubscriptionSettings>,
  topicName: string,
): SubscriptionSettings {
  const given = Object.entries<unknown>(changes).filter(([, value]) => value !== undefined);
  const unknown = given.find(([name]) => !Object.hasOwn(base, name));
  if (unknown) throw badRequest(`A subscription has no setting ${quoted(unknown[0])}`);
  const settings: SubscriptionSettings = { ...base, ...Object.fromEntries(given) };
  if (changes.maxBackoffMs === undefined) settings.maxBackoffMs = Math.max(settings.maxBackoffMs, settings.backoffMs);
  settings.filters = settings.filters.map(({ header, test, values }) => ({ header, test, values: [...values] }));

  checkChoice('mode', settings.mode, ['shared', 'key_shared', 'failover', 'exclusive']);
  checkChoice('priorities', settings.priorities, ['weighted', 'strict']);
  checkChoice('onExpiry', settings.onExpiry, ['drop', 'dead-letter']);
  checkLeaseMs(settings.leaseMs);
  for (const name of ['maxAttempts', 'maxInFlight'] as const) checkInteger(name, settings[name], 0, MAX_COUNT);
  for (const name of ['backoffMs', 'maxBackoffMs', 'ttlMs', 'dedupWindowMs'] as const) {
    checkInteger(name, settings[name], 0, MAX_DELAY_MS);
  }
  checkNumber('backoffMultiplier', settings.backoffMultiplier, 1, 1000);
  checkNumber('backoffJitter', settings.backoffJitter, 0, 1);
  checkNumber('maxPerSecond', settings.maxPerSecond, 0, MAX_COUNT);
  checkFilters(settings.filters);
  if (settings.deadLetterTopic !== '') checkTopicName(settings.deadLetterTopic);
  if (settings.deadLetterTopic === topicName)
    throw badRequest(`Dead letters cannot go to the subscription's own topic`);
  return settings;
}
