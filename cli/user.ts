/** `weir user` */
import type { Command } from 'commander';
import { MAX_PASSWORD_BYTES } from '#broker/auth/limits';
import { showing } from './remote/action.ts';
import { remoteCommand } from './remote/options.ts';
import { table } from './remote/output.ts';
import { parsePassword } from './settings/security-values.ts';
import { refusal } from './settings/values.ts';

/** Asks twice. Without an output, readline echoes nothing. */
async function askPassword(): Promise<string> {
  const { createInterface } = await import('node:readline');
  const terminal = createInterface({ input: process.stdin, terminal: true, historySize: 0 });
  const lines = terminal[Symbol.asyncIterator]();
  const ask = async (prompt: string): Promise<string> => {
    process.stderr.write(prompt);
    const line = await lines.next();
    process.stderr.write('\n');
    if (line.done) throw refusal('no password was given');
    return line.value;
  };
  try {
    const password = await ask('New password: ');
    if (password !== (await ask('Again: '))) throw refusal('the two passwords differ');
    return password;
  } finally {
    terminal.close();
  }
}

async function readPassword(): Promise<string> {
  if (process.stdin.isTTY) return askPassword();
  let text = '';
  for await (const chunk of process.stdin.setEncoding('utf8')) {
    text += chunk as string;
    if (text.length > 2 * MAX_PASSWORD_BYTES) throw refusal(`a password has at most ${MAX_PASSWORD_BYTES} bytes`);
  }
  const password = parsePassword(text.replace(/^\uFEFF/, ''));
  if (!/^.+$/.test(password)) throw refusal('give the new password as one line on standard input');
  return password;
}

export function addUserCommand(program: Command): void {
  const user = program.command('user').description('Manage the users who log in with a password');

  remoteCommand(user, 'list', { description: 'List users', examples: ['weir user list --user admin'] }).action(
    showing(
      (weir) => weir.users.list(),
      (users) =>
        table(
          ['USER', 'HASHES'],
          users.map(({ name, mechanisms }) => [name, mechanisms.join(', ')]),
        ),
    ),
  );

  remoteCommand(user, 'set <name>', {
    description: 'Make a user or change its password, which is asked for or read from standard input',
    examples: ['weir user set billing --user admin', 'weir user set billing --user admin < billing-password.txt'],
  }).action(
    showing(
      async (weir, name) => {
        await weir.users.setPassword(name, await readPassword());
        return { user: name };
      },
      ({ user: name }) => [`Set the password of ${name}.`],
    ),
  );

  remoteCommand(user, 'delete <name>', {
    description: 'Delete a user, and end its connections',
    examples: ['weir user delete billing --user admin'],
  }).action(
    showing(
      async (weir, name) => {
        await weir.users.delete(name);
        return { deleted: name };
      },
      ({ deleted }) => [`Deleted user ${deleted}. Its ACLs and quotas stay.`],
    ),
  );

  remoteCommand(user, 'whoami', {
    description: 'Show whom the broker takes you for',
    examples: ['weir user whoami --tls-ca ca.pem --tls-cert me.pem --tls-key me.key'],
  }).action(
    showing(
      async (weir) => ({ principal: await weir.users.whoAmI() }),
      ({ principal }) => [principal],
    ),
  );
}
