import { type Command, Option } from 'commander';
import { parsedBy } from '../arguments.ts';
import { addWaitOptions, remoteCommand, type RemoteOptions, type WaitOptions } from '../remote/options.ts';
import { SETTINGS } from '../settings/table.ts';
import { integerBetween, refusal } from '../settings/values.ts';

export type DrainOptions = RemoteOptions & WaitOptions;
export type MoveOptions = RemoteOptions & WaitOptions & { to?: number; cancel?: true };
export type RecoverOptions = RemoteOptions & { acceptLoss?: true; nodeId?: number };

const nodeId = parsedBy(SETTINGS.nodeId.parse);

export function addClusterCommand(program: Command): void {
  const cluster = program.command('cluster').description('See and steer the brokers of a cluster.');

  remoteCommand(cluster, 'status', {
    description: 'Show the brokers, and each partition that is unavailable, with the cause and what to do.',
    examples: ['weir cluster status', 'weir cluster status --server weir-2:9095 --json'],
  }).action(async (options: RemoteOptions) => (await import('./status.ts')).showStatus(options));

  addWaitOptions(
    remoteCommand(cluster, 'drain', {
      description: 'Hand over all that a broker owns and mirrors. It runs on, empty, until it is restarted.',
      examples: ['weir cluster drain 3'],
    }),
  )
    .argument('<node-id>', 'the broker', nodeId)
    .action(async (id: number, options: DrainOptions) => (await import('./changes.ts')).drain(id, options));

  addWaitOptions(
    remoteCommand(cluster, 'move', {
      description: 'Give a partition to another broker. Balancing then leaves it there for an hour.',
      examples: ['weir cluster move orders 4 --to 2', 'weir cluster move orders 4 --cancel'],
    }),
  )
    .argument('<topic>')
    .argument('<partition>', 'from 0', parsedBy(integerBetween('0', '2147483647')))
    .option('--to <node-id>', 'the broker that gets it', nodeId)
    .addOption(new Option('--cancel', 'call off a move that has not happened yet').conflicts('to'))
    .action(async (topic: string, partition: number, options: MoveOptions) => {
      if (options.to === undefined && !options.cancel) throw refusal('give --to with a node id, or --cancel');
      await (await import('./changes.ts')).move({ topic, partition }, options);
    });

  remoteCommand(cluster, 'recover', {
    description: 'List the writes that only lost disks hold, or give them up and open their partitions again.',
    examples: ['weir cluster recover', 'weir cluster recover --accept-loss --node-id 3'],
  })
    .option('--accept-loss', 'give those writes up, for ever')
    .option('--node-id <id>', "only this broker's", nodeId)
    .action(async (options: RecoverOptions) => (await import('./changes.ts')).recover(options));
}
