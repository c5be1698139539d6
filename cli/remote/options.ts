/** What the commands that talk to a broker have in common. This file loads with every command, so it stays light. */
import type { Command } from 'commander';
import { formatAddress } from '#runtime/network';
import { parsedBy } from '../arguments.ts';
import { SETTINGS } from '../settings/table.ts';
import { durationBetween, parseListener } from '../settings/values.ts';
import { addCredentialOptions, type CredentialOptions } from './credentials.ts';

export interface RemoteOptions extends CredentialOptions {
  /** `host:port` of any broker's gRPC listener. */
  server: string;
  json?: boolean;
}

export interface WaitOptions {
  wait: boolean;
  /** In milliseconds. */
  timeout: number;
}

const parseServer = parsedBy((text) => formatAddress(parseListener(text, SETTINGS.grpc.default)));

/** Adds a subcommand, such as `move <topic>`, with `--server`, `--json`, credentials, and examples in its help. */
export function remoteCommand(
  parent: Command,
  usage: string,
  help: { description: string; examples: string[] },
): Command {
  const server = parent
    .createOption('--server <host:port>', "any broker's gRPC listener")
    .env('WEIR_SERVER')
    .default(SETTINGS.grpc.default, SETTINGS.grpc.default)
    .argParser(parseServer);
  const command = parent
    .command(usage)
    .description(help.description)
    .addOption(server)
    .option('--json', 'print JSON')
    .addHelpText('after', ['', 'Examples:', ...help.examples.map((example) => `  ${example}`)].join('\n'));
  return addCredentialOptions(command);
}

/** For a command that starts something and then watches it. */
export function addWaitOptions(command: Command, defaultMinutes = 2): Command {
  const timeout = command
    .createOption('--timeout <time>', 'how long to wait')
    .default(defaultMinutes * 60_000, `${defaultMinutes}m`)
    .argParser(parsedBy(durationBetween('1ms', '365d')));
  return command.option('--no-wait', 'return once it has been asked for').addOption(timeout);
}
