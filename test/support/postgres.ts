import { chown } from 'node:fs/promises';
import { join } from 'node:path';
import { processLauncher } from '../../cli/programs/launcher.ts';
import { freePort, LOOPBACK } from '../../cli/programs/ports.ts';
import { dataFolder, Server } from '../../cli/programs/server.ts';
import { runClient } from './kafka-tools.ts';
import { program } from './programs.ts';

const NOBODY = 65_534;
// Arguments: the programs' folder, the data folder, then the server's flags.
const INIT_AND_RUN = `
  bin=$1 data=$2; shift 2
  cd "$data" && "$bin/initdb" --no-sync --auth trust --username weir --encoding UTF8 --locale C db || exit
  exec "$bin/postgres" -D db "$@"`;

/** Starts PostgreSQL on loopback, ready for logical decoding. Its user is `weir`, without a password. */
export async function startPostgres() {
  const bin = await program('postgres');
  const folder = await dataFolder('postgres', undefined);
  const port = await freePort();
  const settings = [
    `port=${port}`,
    `listen_addresses=${LOOPBACK}`,
    'unix_socket_directories=',
    'wal_level=logical',
    'fsync=off',
  ];
  const shell = [
    '/bin/sh',
    '-c',
    INIT_AND_RUN,
    'postgres',
    bin,
    folder.path,
    ...settings.flatMap((each) => ['-c', each]),
  ];
  // PostgreSQL does not run as root, which a CI container often is.
  const isRoot = process.getuid?.() === 0;
  if (isRoot) await chown(folder.path, NOBODY, NOBODY);
  const [command, ...args] = isRoot
    ? ['setpriv', `--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups', ...shell]
    : shell;

  /** Runs statements, and gives each row as its columns with `|` between them. */
  async function sql(statements: string) {
    const flags = ['-h', LOOPBACK, '-p', `${port}`, '-U', 'weir', '-d', 'postgres', '-XAtq', '-v', 'ON_ERROR_STOP=1'];
    return (await runClient(join(bin, 'psql'), flags, statements)).split('\n').filter(Boolean);
  }
  const isReady = () => sql('SELECT 1').then(Boolean, () => false);
  const launcher = processLauncher(command);
  const server = new Server({
    name: 'PostgreSQL',
    launcher,
    args,
    env: {},
    ports: [port],
    dataDir: folder.path,
    isReady,
  });
  const close = () => server.kill().then(folder.release);
  await server.start().catch((error) => close().then(() => Promise.reject(error)));
  return { port, sql, close };
}
