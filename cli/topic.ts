/** `weir topic` */
import type { Command } from 'commander';
import type { Position, TopicConfig, TopicDescription } from '#client/index';
import { addErasureCommands } from './erase.ts';
import { showing } from './remote/action.ts';
import { remoteCommand } from './remote/options.ts';
import { counted, table } from './remote/output.ts';
import {
  formatSize,
  offsetTable,
  parsePair,
  parsePosition,
  parsePositive,
  POSITIONS,
  repeated,
} from './remote/values.ts';

type Pairs = [string, string][];

function configLines(configs: readonly TopicConfig[], shown: 'all' | 'changed'): string[] {
  const rows = configs.filter(({ isDefault }) => shown === 'all' || !isDefault);
  if (rows.length === 0) return ['Every config has its default.'];
  return table(
    ['CONFIG', 'VALUE', 'FROM'],
    rows.map(({ name, value, isDefault }) => [name, value, isDefault ? 'default' : 'topic']),
  );
}

function topicLines({ name, partitions, configs }: TopicDescription, shown: 'all' | 'changed'): string[] {
  const sizeBytes = partitions.reduce((sum, partition) => sum + (partition.sizeBytes ?? 0), 0);
  const rows = partitions.map((each) => [
    each.partition,
    each.leaderNodeId,
    each.mirrorNodeId,
    each.startOffset,
    each.endOffset,
    each.sizeBytes === undefined ? undefined : formatSize(each.sizeBytes),
  ]);
  return [
    `Topic ${name}: ${counted(partitions.length, 'partition')}, ${formatSize(sizeBytes)}`,
    '',
    ...table(['PARTITION', 'LEADER', 'MIRROR', 'START', 'END', 'SIZE'], rows),
    '',
    ...configLines(configs, shown),
  ];
}

export function addTopicCommand(program: Command): void {
  const topic = program.command('topic').description('Make, inspect and change topics');

  remoteCommand(topic, 'create <name>', {
    description: 'Make a topic',
    examples: ['weir topic create orders --partitions 6', 'weir topic create jobs --config weir.retention=acked'],
  })
    .option('--partitions <count>', 'how many partitions (default: 1)', parsePositive)
    .option('--config <name=value>', 'a config that differs from its default; repeatable', repeated(parsePair))
    .action(
      showing(
        (weir, name, { partitions, config = [] }: { partitions?: number; config?: Pairs }) =>
          weir.topics.create(name, { partitions, configs: Object.fromEntries(config) }),
        ({ name, partitionCount }) => [`Created topic ${name} with ${counted(partitionCount, 'partition')}.`],
      ),
    );

  remoteCommand(topic, 'list', { description: 'List topics', examples: ['weir topic list --json'] }).action(
    showing(
      (weir) => weir.topics.list(),
      (topics) =>
        table(
          ['TOPIC', 'PARTITIONS'],
          topics.map(({ name, partitionCount }) => [name, partitionCount]),
        ),
    ),
  );

  remoteCommand(topic, 'describe <name>', {
    description: "Show a topic's partitions and configs",
    examples: ['weir topic describe orders --all-configs'],
  })
    .option('--all-configs', 'also show the configs that have their defaults')
    .action(
      showing(
        (weir, name) => weir.topics.describe(name),
        (found, _, { allConfigs }: { allConfigs?: boolean }) => topicLines(found, allConfigs ? 'all' : 'changed'),
      ),
    );

  remoteCommand(topic, 'configure <name>', {
    description: 'Set configs, or put them back to their defaults',
    examples: ['weir topic configure orders --config retention.ms=86400000 --unset retention.bytes'],
  })
    .option('--config <name=value>', 'a config to set; repeatable', repeated(parsePair))
    .option('--unset <name>', 'a config to put back to its default; repeatable', repeated(String))
    .action(
      showing(
        (weir, name, { config = [], unset = [] }: { config?: Pairs; unset?: string[] }) =>
          weir.topics.configure(name, Object.fromEntries([...unset.map((each) => [each, null] as const), ...config])),
        (configs) => configLines(configs, 'changed'),
      ),
    );

  remoteCommand(topic, 'grow <name>', {
    description: 'Add partitions; keys then map to other partitions than before',
    examples: ['weir topic grow orders --partitions 12'],
  })
    .requiredOption('--partitions <count>', 'the new total', parsePositive)
    .action(
      showing(
        (weir, name, { partitions }: { partitions: number }) => weir.topics.grow(name, partitions),
        ({ name, partitionCount }) => [`Topic ${name} has ${counted(partitionCount, 'partition')}.`],
      ),
    );

  remoteCommand(topic, 'offsets <name>', {
    description: 'Show the offsets of a position',
    examples: ['weir topic offsets orders --at 2h'],
  })
    .option('--at <position>', `${POSITIONS} (default: latest)`, parsePosition)
    .action(
      showing(
        (weir, name, { at }: { at?: Position }) => weir.topics.offsets(name, at),
        (offsets) => offsetTable('OFFSET', offsets),
      ),
    );

  remoteCommand(topic, 'trim <name>', {
    description: 'Delete the records before a position',
    examples: ['weir topic trim orders --before 30d', 'weir topic trim orders --before 0:1500,1:1320'],
  })
    .requiredOption('--before <position>', POSITIONS, parsePosition)
    .action(
      showing(
        (weir, name, { before }: { before: Position }) => weir.topics.trim(name, before),
        (offsets) => offsetTable('START', offsets),
      ),
    );

  addErasureCommands(topic);

  remoteCommand(topic, 'delete <name>', {
    description: 'Delete a topic with its records and subscriptions',
    examples: ['weir topic delete orders'],
  }).action(
    showing(
      (weir, name) => weir.topics.delete(name).then(() => ({ deleted: name })),
      ({ deleted }) => [`Deleted topic ${deleted}.`],
    ),
  );
}
