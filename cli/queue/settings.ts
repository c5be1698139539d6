/** A subscription's settings as flags. */
import { type Command, Option } from 'commander';
import type { Filter, QueueSettings } from '#client/index';
import { parsedBy } from '../arguments.ts';
import { table } from '../remote/output.ts';
import { formatDuration, parseCount, parseDuration, parseNumber } from '../remote/values.ts';
import { oneOf, refusal } from '../settings/values.ts';

const FILTER = /^(!?)(?:key|header\.([^=]+?))(?:([!^]?=)(.*))?$/s;
const TESTS = { '=': 'equals', '!=': 'not-equals', '^=': 'prefix' } as const;

const parseFilter = parsedBy((text): Filter => {
  const [whole, negation, header, operator, values] = FILTER.exec(text) ?? [];
  if (whole === undefined || (negation && operator)) {
    throw refusal('expected key or header.NAME: alone, after !, or followed by =, != or ^= and values with | between');
  }
  if (operator === undefined) return { header, test: negation ? 'missing' : 'exists' };
  return { header, test: TESTS[operator as keyof typeof TESTS], values: values!.split('|') };
});

function formatFilter({ header, test, values = [] }: Filter): string {
  const subject = header === undefined ? 'key' : `header.${header}`;
  const operator = Object.entries(TESTS).find(([, word]) => word === test)?.[0];
  return operator ? `${subject}${operator}${values.join('|')}` : `${test === 'missing' ? '!' : ''}${subject}`;
}

const choice = (...words: string[]): ((text: string) => string) =>
  parsedBy((text) => oneOf(words)(words.find((word) => word.replace('_', '-') === text) ?? text));

type Flag = [flags: string, help: string, parse: (text: string) => unknown];

const FLAGS: Record<Exclude<keyof QueueSettings, 'filters'>, Flag> = {
  mode: [
    '--mode <mode>',
    'shared (the default), key_shared, failover or exclusive',
    choice('shared', 'key_shared', 'failover', 'exclusive'),
  ],
  leaseMs: ['--lease <time>', 'how long a worker has to settle or renew a job; 30s at first', parseDuration],
  maxAttempts: ['--max-attempts <count>', 'deliveries before a dead letter; 5 at first, 0 for no limit', parseCount],
  backoffMs: ['--backoff <time>', 'the delay after the first failure; 1s at first', parseDuration],
  backoffMultiplier: ['--backoff-multiplier <number>', 'how each further delay grows; 2 at first', parseNumber],
  maxBackoffMs: ['--max-backoff <time>', 'the longest delay; 10m at first', parseDuration],
  backoffJitter: ['--backoff-jitter <share>', 'how much of a delay is random, 0 to 1; 0.2 at first', parseNumber],
  deadLetterTopic: ['--dead-letter-topic <name>', "dlq.NAME at first; '' drops dead letters", String],
  priorities: ['--priorities <policy>', 'weighted (at first) or strict', choice('weighted', 'strict')],
  ttlMs: ['--ttl <time>', 'jobs expire this long after they are due; 0 for never', parseDuration],
  onExpiry: ['--on-expiry <policy>', 'drop (at first) or dead-letter', choice('drop', 'dead-letter')],
  dedupWindowMs: ['--dedup-window <time>', 'how long a dedup id is remembered; 5m at first', parseDuration],
  maxPerSecond: ['--max-per-second <number>', 'deliveries a second, across all workers; 0 for no limit', parseNumber],
  maxInFlight: ['--max-in-flight <count>', 'open leases, across all workers; 0 for no limit', parseCount],
};

export function addSettingOptions(command: Command, purpose: 'create' | 'update'): Command {
  for (const [setting, [flags, help, parse]] of Object.entries(FLAGS)) {
    if (purpose === 'create' || setting !== 'mode') command.option(flags, help, parse);
  }
  command.option(
    '--filter <test>',
    'deliver only what passes, such as key^=eu- or header.type=a|b; repeatable',
    (text, earlier: Filter[] | false | undefined) => [...(earlier || []), parseFilter(text)],
  );
  return purpose === 'update' ? command.option('--no-filter', 'remove the filters') : command;
}

/** Those that were given. */
export function settingsFrom(options: Record<string, unknown>): Partial<QueueSettings> {
  const given = Object.entries(FLAGS).map(([name, [flags]]) => [name, options[new Option(flags).attributeName()]]);
  given.push(['filters', options.filter === false ? [] : options.filter]);
  return Object.fromEntries(given.filter(([, value]) => value !== undefined)) as Partial<QueueSettings>;
}

export function settingLines(settings: QueueSettings): string[] {
  const rows = Object.entries(FLAGS).map(([name, [flags]]) => {
    const value = settings[name as keyof typeof FLAGS];
    return [new Option(flags).name(), name.endsWith('Ms') && value !== 0 ? formatDuration(Number(value)) : `${value}`];
  });
  return table(['SETTING', 'VALUE'], [...rows, ...settings.filters.map((filter) => ['filter', formatFilter(filter)])]);
}
