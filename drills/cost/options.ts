/** What the cost drill is asked, and the prices. This file loads with every command, so it stays light. */
import type { Command } from 'commander';
import { parsedBy } from '#cli/arguments';
import { parseCount, parseNumber, parsePair, parsePositive } from '#cli/remote/values';
import { durationBetween, refusal } from '#cli/settings/values';
import { addLoadOptions, type LoadOptions } from '../load/options.ts';

/** Examples, in dollars, of the order of a large cloud's list prices. */
export const PRICES = {
  storage: { value: 0.023, per: 'GB-month in the bucket' },
  put: { value: 0.005, per: '1,000 PUT or LIST requests' },
  get: { value: 0.0004, per: '1,000 GET requests' },
  transfer: { value: 0.02, per: 'GB between zones, both ends together' },
  disk: { value: 0.08, per: 'GB-month of block storage' },
  broker: { value: 140, per: "month of a broker's machine" },
  quorum: { value: 30, per: 'month of an etcd member or a Kafka controller' },
  sqs: { value: 0.4, per: 'million SQS requests' },
};

export type Prices = Record<keyof typeof PRICES, number>;

export interface CostOptions extends LoadOptions {
  /** MB a second. */
  load: number;
  /** In milliseconds, like the next. */
  retention: number;
  bucketLatency: number;
  consumers: number;
  brokers: number;
  price?: Partial<Prices>;
}

function parsePrice(text: string, earlier: Partial<Prices> = {}): Partial<Prices> {
  const [name, value] = parsePair(text);
  return parsedBy(() => {
    if (!Object.hasOwn(PRICES, name)) throw refusal(`expected one of ${Object.keys(PRICES).join(', ')}`);
    return { ...earlier, [name]: parseNumber(value) };
  })(text);
}

export function addCostOptions(command: Command): void {
  const time = (flags: string, help: string, most: string, preset: string): Command => {
    const parse = durationBetween('0ms', most);
    return command.addOption(
      command.createOption(flags, help).argParser(parsedBy(parse)).default(parse(preset), preset),
    );
  };
  command.option('--load <MB/s>', 'the writes to price', parseNumber, 10);
  time('--retention <time>', 'how long they are kept', '36500d', '7d');
  command
    .option('--consumers <count>', 'how many groups read them', parseCount, 1)
    .option('--brokers <count>', 'how many brokers to price, for Weir and Kafka alike', parsePositive, 3)
    .option('--price <name=value>', 'one of the prices below; repeatable', parsePrice);
  time('--bucket-latency <time>', "added to the local MinIO's requests, to be like a cloud's", '1s', '50ms');
  const prices = Object.entries(PRICES).map(([name, { value, per }]) => `  ${`${name}=${value}`.padEnd(16)}per ${per}`);
  addLoadOptions(command, 'how long each durability is measured (default: 30s)').addHelpText(
    'after',
    ['', 'Prices:', ...prices].join('\n'),
  );
}
