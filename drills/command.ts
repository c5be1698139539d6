/** `weir drill`. This file loads with every command, so it stays light. */
import type { Command } from 'commander';
import { parsedBy } from '#cli/arguments';
import { addCredentialOptions } from '#cli/remote/credentials';
import { formatDuration } from '#cli/remote/values';
import { durationBetween, oneOf, parseListener, parsePath } from '#cli/settings/values';
import { formatAddress } from '#runtime/network';
import { DEFAULT_TIMEOUT_MS, type DrillOptions, DRILLS } from './catalog.ts';
import { GATES } from './gates.ts';
import type { AllOptions } from './main.ts';

const HELP = `
A drill starts its own brokers, MinIO and etcd on loopback, as weir dev does. Those that kill nothing also take --server.
Exit status: 0 if every check held, 1 after a miss, 2 if it could not be run.

Examples:
  weir drill failover --quick
  weir drill watch --server weir.internal:9095 --duration 30m
  weir drill all --out reports`;

const parseServers = parsedBy((text) => text.split(',').map((each) => formatAddress(parseListener(each.trim()))));

function addCommon(parent: Command, name: string, description: string): Command {
  return parent
    .command(name)
    .description(description)
    .option('--quick', 'a small form that checks correctness, and judges no time')
    .option('--out <folder>', 'where the JSON and HTML reports go', parsedBy(parsePath), 'drill-reports')
    .option(
      '--timeout <time>',
      `a longer wait is a miss (default: ${formatDuration(DEFAULT_TIMEOUT_MS)})`,
      parsedBy(durationBetween('1s', '24h')),
    )
    .option('--json', 'print the JSON report');
}

export function addDrillCommand(program: Command): void {
  const parent = program
    .command('drill')
    .description('Rehearse failures under a checked load, and write a report.')
    .addHelpText('after', HELP);
  for (const [name, entry] of Object.entries(DRILLS)) {
    const command = addCommon(parent, name, entry.promise);
    // WEIR_SERVER is not read: load goes to a user's cluster only when they ask for it.
    if (entry.runsOn === 'any')
      addCredentialOptions(command).option('--server <host:port,...>', 'gRPC listeners of your cluster', parseServers);
    entry.addOptions?.(command);
    command.action(async (options: DrillOptions) => (await import('./main.ts')).runOne(name, options));
  }
  const parseDrill = oneOf([
    ...new Set([...Object.keys(DRILLS), ...Object.values(GATES).flatMap(({ drills }) => drills)]),
  ]);
  addCommon(parent, 'all', 'Run the drills behind the six gates, and put the evidence on one page.')
    .option(
      '--skip <drill,...>',
      'leave these out',
      parsedBy((text) => text.split(',').map((name) => parseDrill(name.trim()))),
    )
    .action(async (options: AllOptions) => (await import('./main.ts')).runAll(options));
  parent.command('helper', { hidden: true }).action(async () => (await import('./helper.ts')).serveAsHelper());
}
