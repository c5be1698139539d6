/** Who a command says it is. Secrets come from files and variables only, since others on a machine can see flags. */
import { readFileSync } from 'node:fs';
import type { Command } from 'commander';
import type { SecurityOptions } from '#proto/credentials';
import { messageOf } from '#runtime/errors';
import { parsePassword } from '../settings/security-values.ts';
import { parseSwitch, refusal } from '../settings/values.ts';

export interface CredentialOptions {
  user?: string;
  passwordFile?: string;
  tokenFile?: string;
  tls?: boolean;
  tlsCa?: string;
  tlsCert?: string;
  tlsKey?: string;
}

const OPTIONS = [
  ['--user <name>', 'log in as this user, with WEIR_PASSWORD or --password-file', 'WEIR_USER'],
  ['--password-file <file>', "holds the user's password", 'WEIR_PASSWORD_FILE'],
  ['--token-file <file>', 'holds a bearer token, in place of WEIR_TOKEN', 'WEIR_TOKEN_FILE'],
  ['--tls-ca <file>', 'use TLS, and trust these authorities', 'WEIR_CLIENT_CA'],
  ['--tls-cert <file>', 'use TLS, and show this certificate', 'WEIR_CLIENT_CERT'],
  ['--tls-key <file>', 'the key of that certificate', 'WEIR_CLIENT_KEY'],
] as const;

export function addCredentialOptions(command: Command): Command {
  for (const [flags, help, variable] of OPTIONS) {
    command.addOption(command.createOption(flags, help).env(variable).helpGroup('Logging in:'));
  }
  const tls = command.createOption('--tls', 'use TLS, and trust the public authorities (env: WEIR_TLS)');
  return command.addOption(tls.helpGroup('Logging in:'));
}

function read(flag: string, path: string | undefined): string | undefined {
  if (!path) return undefined;
  try {
    return readFileSync(path, 'utf8').replace(/^\uFEFF/, '');
  } catch (error) {
    throw refusal(`cannot read --${flag}: ${messageOf(error)}`);
  }
}

export function securityOf(options: CredentialOptions): SecurityOptions {
  const { WEIR_PASSWORD, WEIR_TOKEN, WEIR_TLS } = process.env;
  const [ca, cert, key] = [
    read('tls-ca', options.tlsCa),
    read('tls-cert', options.tlsCert),
    read('tls-key', options.tlsKey),
  ];
  const usesTls = options.tls || (ca ?? cert ?? key) !== undefined || parseSwitch(WEIR_TLS || 'off');
  const tls = usesTls && { ca, cert, key };
  if (options.user) {
    const password = read('password-file', options.passwordFile) ?? WEIR_PASSWORD;
    if (!password) throw refusal('--user needs a password in WEIR_PASSWORD or --password-file');
    return { tls, username: options.user, password: parsePassword(password) };
  }
  if (!options.tokenFile) return { tls, token: WEIR_TOKEN?.trim() || undefined };
  // Read at each call, since whoever put the token there renews it there.
  const token = (): string => read('token-file', options.tokenFile)!.trim();
  token();
  return { tls, token };
}
