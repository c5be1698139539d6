import type { Command } from 'commander';
import { parsedBy } from '../arguments.ts';
import { integerBetween, parsePath } from '../settings/values.ts';

export interface DevOptions {
  brokers: number;
  port: number;
  dataDir: string;
}

const HELP = `
MinIO and etcd come from PATH, or else once from conda-forge, through micromamba, mamba or conda. Everything listens on
loopback. Broker 1 has the ports of weir serve, and each further broker's are 100 higher. Variables such as
WEIR_DURABILITY reach the brokers.

Examples:
  weir dev                           three brokers, for Kafka clients at 9092, 9192 and 9292
  weir dev --brokers 5 --port 19092  five, beside whatever has the usual ports`;

export function addDevCommand(program: Command): void {
  program
    .command('dev')
    .description('Run a cluster on this machine, with MinIO and etcd.')
    .option('--brokers <count>', 'how many', parsedBy(integerBetween('1', '16')), 3)
    .option(
      '--port <port>',
      "broker 1's Kafka port; all others move with it",
      parsedBy(integerBetween('1026', '64000')),
      9092,
    )
    .option('--data-dir <folder>', 'keeps the data and the logs across runs', '.weir/dev')
    .addHelpText('after', HELP)
    .action(async (options: DevOptions) => {
      await (await import('./run.ts')).runDev({ ...options, dataDir: parsePath(options.dataDir) });
    });
}
