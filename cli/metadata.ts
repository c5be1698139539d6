import type { Command } from 'commander';
import { addSettingOptions, planFrom, type SettingFlags } from './settings/command.ts';
import { SETTING_NAMES } from './settings/table.ts';

const SHOWN = SETTING_NAMES.filter((name) => /^(bucket|s3|etcd)/.test(name));

const RESTORE_HELP = `
It reads the same flags, WEIR_ variables and config file as weir serve, and needs no running broker. It changes nothing
if etcd still holds the cluster's log. Brokers that are running join again by themselves.

Examples:
  weir metadata restore --config weir.yaml
  weir metadata restore --bucket s3://my-bucket/weir --etcd http://etcd-1:2379,http://etcd-2:2379`;

export function addMetadataCommand(program: Command): void {
  const metadata = program.command('metadata').description("Look after a cluster's metadata log.");
  addSettingOptions(metadata.command('restore'), SHOWN)
    .description('Fill an etcd that has lost its data from the bucket.')
    .option('--json', 'print JSON')
    .addHelpText('after', RESTORE_HELP)
    .action(async ({ json, ...flags }: SettingFlags & { json?: true }) => {
      // A restore talks to no peer, so it asks for no secret.
      const plan = await planFrom({ clusterSecret: 'unused', ...flags });
      await (await import('./restore.ts')).restore(plan, json ? 'json' : 'text');
    });
}
