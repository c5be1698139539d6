/** `weir group` */
import type { Command } from 'commander';
import type { GroupDescription, Position } from '#client/index';
import { showing } from './remote/action.ts';
import { remoteCommand } from './remote/options.ts';
import { counted, table } from './remote/output.ts';
import { formatDuration, offsetTable, parsePosition, POSITIONS } from './remote/values.ts';

function groupLines({ group, state, members, partitions, lag, skew }: GroupDescription): string[] {
  const positions = partitions.map((each) => [
    each.topic,
    each.partition,
    each.committedOffset,
    each.endOffset,
    each.lag,
    each.retentionLeftMs === undefined ? undefined : formatDuration(each.retentionLeftMs),
  ]);
  const roster = members.map((each) => [each.memberId, each.clientId, each.clientHost, each.partitions.length]);
  return [
    `Group ${group}: ${state}, ${counted(members.length, 'member')}, lag ${lag}, skew ${skew.toFixed(1)}`,
    '',
    ...table(['TOPIC', 'PARTITION', 'COMMITTED', 'END', 'LAG', 'RETENTION LEFT'], positions),
    ...(roster.length > 0 ? ['', ...table(['MEMBER', 'CLIENT', 'HOST', 'PARTITIONS'], roster)] : []),
  ];
}

export function addGroupCommand(program: Command): void {
  const group = program.command('group').description('Inspect and move consumer groups');

  remoteCommand(group, 'list', { description: 'List consumer groups', examples: ['weir group list'] }).action(
    showing(
      (weir) => weir.groups.list(),
      (groups) =>
        table(
          ['GROUP', 'STATE'],
          groups.map((each) => [each.group, each.state]),
        ),
    ),
  );

  remoteCommand(group, 'describe <group>', {
    description: "Show a group's positions, lag and members",
    examples: ['weir group describe ledger', 'weir group describe ledger --json | jq .lag'],
  }).action(showing((weir, name) => weir.groups.describe(name), groupLines));

  remoteCommand(group, 'reset <group>', {
    description: 'Set where a group without members goes on',
    examples: ['weir group reset analytics --topic invoices --to 2030-01-01T00:00Z --dry-run'],
  })
    .requiredOption('--topic <name>', 'the topic to move in')
    .requiredOption('--to <position>', POSITIONS, parsePosition)
    .option('--dry-run', 'show the offsets, and change nothing')
    .action(
      showing(
        (weir, name, options: { topic: string; to: Position; dryRun?: boolean }) => weir.groups.reset(name, options),
        (offsets, _, { dryRun }) => offsetTable(dryRun ? 'WOULD GO ON AT' : 'GOES ON AT', offsets),
      ),
    );

  remoteCommand(group, 'delete <group>', {
    description: 'Delete a group without members, or its positions in one topic',
    examples: ['weir group delete ledger', 'weir group delete ledger --topic old-invoices'],
  })
    .option('--topic <name>', "forget only the group's positions in this topic")
    .action(
      showing(
        async (weir, name, { topic }: { topic?: string }) => {
          await (topic === undefined ? weir.groups.delete(name) : weir.groups.forget(name, { topic }));
          return { deleted: name, topic };
        },
        ({ deleted, topic }) => [
          `Deleted ${topic === undefined ? '' : `the positions in ${topic} of `}group ${deleted}.`,
        ],
      ),
    );
}
