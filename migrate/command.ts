/** `weir migrate`. This file loads with every command, so it stays light. */
import type { Command } from 'commander';
import { parsedBy } from '#cli/arguments';
import { type RemoteOptions, remoteCommand } from '#cli/remote/options';
import { durationBetween, parseHttpUrl, parsePath, sizeBetween } from '#cli/settings/values';
import type * as Main from './main.ts';

export interface SourceOptions {
  source?: string;
  commandConfig?: string;
  sourceRegistry?: string;
}

export type SidesOptions = SourceOptions & RemoteOptions;

export interface CompanyOptions {
  acls: boolean;
  registry?: string;
}

const TOPICS = 'names, in which * stands for any text';
const parseRate = parsedBy((text) => sizeBetween('1KB', '1TB')(text.replace(/\/s$/i, '')));

function addSource(command: Command): Command {
  return command
    .option('--source <host:port,...>', "Kafka's brokers (default: the file's bootstrap.servers)")
    .option(
      '--command-config <file>',
      "a Kafka client's properties, with its TLS and SASL settings",
      parsedBy(parsePath),
    );
}

function addSourceRegistry(command: Command): Command {
  const help = "Kafka's schema registry (default: the file's schema.registry.url)";
  return command.option('--source-registry <url>', help, parsedBy(parseHttpUrl));
}

function addCompany(command: Command): Command {
  return addSourceRegistry(command)
    .option(
      '--registry <url>',
      "copy the schemas to Weir's registry, such as http://weir:9090/registry",
      parsedBy(parseHttpUrl),
    )
    .option('--no-acls', 'leave ACLs out');
}

function running(name: keyof typeof Main): (topics: string[], options: unknown) => Promise<void> {
  return async (topics, options) => (await import('./main.ts'))[name](topics, options as never);
}

export function addMigrateCommand(program: Command): void {
  const migrate = program.command('migrate').description('Move topics in from Kafka with their offsets, and back out.');
  const step = (name: string, description: string, ...examples: string[]): Command =>
    addSource(remoteCommand(migrate, name, { description, examples })).argument('<topics...>', TOPICS);

  addSourceRegistry(addSource(migrate.command('plan')))
    .description('Report what there is on Kafka, and what will not carry over. It changes nothing.')
    .argument('[topics...]', `${TOPICS} (default: all)`)
    .option('--json', 'print JSON')
    .addHelpText('after', '\nExamples:\n  weir migrate plan --command-config client.properties')
    .action(running('runPlan'));

  addCompany(
    step(
      'start',
      "Copy topics, with groups' offsets, ACLs and schemas, and follow them until they are cut over.",
      "weir migrate start orders 'payments.*' --source kafka:9092",
      "weir migrate start '*' --command-config client.properties --throttle 50MB",
    ),
  )
    .option('--throttle <size>', 'the most to copy in a second', parseRate)
    .option('--once', 'end when there is no lag')
    .action(running('runStart'));

  step('verify', 'Compare both sides, record by record.', 'weir migrate verify orders --source kafka:9092').action(
    running('runVerify'),
  );

  const quiet = migrate
    .createOption('--quiet <time>', 'how long Kafka must take no write')
    .default(2000, '2s')
    .argParser(parsedBy(durationBetween('1ms', '1h')));
  addCompany(
    step(
      'cutover',
      'Open topics for writes on Weir, once nothing uses them on Kafka.',
      'weir migrate cutover orders --source kafka:9092',
    ),
  )
    .addOption(quiet)
    .action(running('runCutover'));

  step(
    'rollback',
    "Close topics on Weir, and copy back what they took since the cutover, with groups' offsets.",
    'weir migrate rollback orders --source kafka:9092',
  )
    .option('--skip-strays', 'go on although Kafka was written to after the cutover')
    .action(running('runRollback'));
}
