/** `weir produce` and `weir consume` */
import { type Command, Option } from 'commander';
import { parsedBy } from '../arguments.ts';
import { remoteCommand } from '../remote/options.ts';
import * as values from '../remote/values.ts';
import { integerBetween, oneOf, refusal } from '../settings/values.ts';
import type { ConsumeOptions } from './consume.ts';
import type { ProduceOptions } from './produce.ts';

const parseSeparator = parsedBy((text) => {
  if (text === '') throw refusal('expected at least one character');
  return text === '\\t' ? '\t' : text;
});

const parseEncoding = parsedBy((text) => {
  try {
    return new TextDecoder(text).encoding;
  } catch {
    throw refusal('expected an encoding such as utf-8, utf-16le or windows-1252');
  }
});

export function addRecordCommands(program: Command): void {
  remoteCommand(program, 'produce <topic> [file]', {
    description: 'Publish a record for each line of a file or of standard input',
    examples: [
      'echo hello | weir produce greetings',
      'weir produce invoices invoices.jsonl --key-field customer.id',
      "echo 'call back' | weir produce reminders --delay 2h --priority 9",
      'weir consume orders --json | weir produce orders-copy --format records',
    ],
  })
    .option(
      '--format <format>',
      'lines; jsonl, which checks that each line is JSON; or records, as consume --json prints them (default: jsonl for a .jsonl, .ndjson or .json file, else lines)',
      parsedBy(oneOf(['lines', 'jsonl', 'records'])),
    )
    .option('--encoding <name>', 'of input without a byte order mark (default: utf-8)', parseEncoding)
    .addOption(new Option('--key <text>', 'the key of every record').conflicts(['keySeparator', 'keyField']))
    .addOption(
      new Option('--key-separator <text>', "a line's key is what comes before this; \\t for a tab")
        .argParser(parseSeparator)
        .conflicts('keyField'),
    )
    .option('--key-field <name>', "the field of each line's JSON that is its key, such as customer.id")
    .option('--header <name=value>', 'a header of every record; repeatable', values.repeated(values.parsePair))
    .option('--partition <number>', 'by default it is chosen by the key', values.parseCount)
    .option('--delay <time>', 'queues deliver the records this much later', values.parseDuration)
    .addOption(
      new Option('--deliver-at <time>', 'queues deliver the records then, such as 2030-01-31T09:00Z')
        .argParser(values.parseTime)
        .conflicts('delay'),
    )
    .option('--ttl <time>', 'queues give up on a record this long after it is due', values.parseDuration)
    .option('--priority <level>', 'from 0, the default, to 9, the most urgent', parsedBy(integerBetween('0', '9')))
    .option('--dedup-id <id>', 'within its dedup window, a queue delivers one record with this id')
    .option('--no-create', 'fail if the topic does not exist')
    .action(async (topic: string, file: string | undefined, options: ProduceOptions) => {
      await (await import('./produce.ts')).produce(topic, file, options);
    });

  remoteCommand(program, 'consume <topic>', {
    description: "Print a topic's records, one on each line, up to its end",
    examples: [
      'weir consume greetings',
      'weir consume orders --from 2h --json',
      'weir consume orders --from latest --follow',
      'weir consume orders --group audit --max 100',
    ],
  })
    .option('--from <position>', `${values.POSITIONS} (default: earliest)`, values.parsePosition)
    .option('--follow', 'wait for new records')
    .option('--max <count>', 'end after this many records', values.parsePositive)
    .option('--group <id>', "go on from this group's positions, and commit what is printed")
    .addOption(
      new Option('--partition <number>', 'read only this partition; repeatable')
        .argParser(values.repeated(values.parseCount))
        .conflicts('group'),
    )
    .option('--key-separator <text>', 'print each key, then this, then the value; \\t for a tab', parseSeparator)
    .option('--read-uncommitted', 'also print the records of open and aborted transactions')
    .action(async (topic: string, options: ConsumeOptions) => {
      await (await import('./consume.ts')).consume(topic, options);
    });
}
