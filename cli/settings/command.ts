/** The flags of `weir serve` on a command, and the way from them to a plan. */
import type { Command } from 'commander';
import { type Plan, planBroker } from './plan.ts';
import { environmentSource, type Flags, flagSource, resolveSettings } from './sources.ts';
import { keyOf, type Setting, SETTING_NAMES, type SettingName, SETTINGS } from './table.ts';

export type SettingFlags = Flags & { config?: string };

/** Every setting is accepted, so that one command line fits all commands. `--help` lists those that are `shown`. */
export function addSettingOptions(command: Command, shown: readonly SettingName[] = SETTING_NAMES): Command {
  command.option('--config <file>', 'YAML file whose keys are these flags');
  for (const name of SETTING_NAMES) {
    const { argument, help, default: fallback }: Setting = SETTINGS[name];
    const option =
      argument === undefined
        ? command.createOption(`--${keyOf(name)}`, help)
        : command.createOption(`--${keyOf(name)} <${argument}>`, fallback ? `${help} (default: ${fallback})` : help);
    command.addOption(option.hideHelp(!shown.includes(name)));
  }
  return command;
}

/** Flags win, then variables, then the file. */
export async function planFrom({ config = process.env.WEIR_CONFIG, ...flags }: SettingFlags): Promise<Plan> {
  const sources = [flagSource(flags), environmentSource(process.env)];
  if (config) sources.push(await (await import('./config-file.ts')).configFileSource(config));
  return planBroker(resolveSettings(sources));
}
