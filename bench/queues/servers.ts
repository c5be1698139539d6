/** RabbitMQ and NATS, from PATH or from Debian's packages, on loopback and with their defaults. */
import { realpathSync } from 'node:fs';
import { mkdir, readdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { findOnPath } from '#cli/programs/install';
import { processLauncher } from '#cli/programs/launcher';
import { canListen, freePort, LOOPBACK } from '#cli/programs/ports';
import { dataFolder, Server, startGroup } from '#cli/programs/server';
import { unpackedFromDebian } from '../../test/support/programs.ts';

export async function startNats(dataDir: string) {
  const command = findOnPath('nats-server') ?? join(await unpackedFromDebian('nats-server'), 'usr/sbin/nats-server');
  const port = await freePort();
  const server: Server = new Server({
    name: 'NATS',
    launcher: processLauncher(command),
    args: ['--addr', LOOPBACK, '--port', `${port}`, '--jetstream', '--store_dir', dataDir],
    env: {},
    ports: [port],
    dataDir,
    isReady: async () => server.output().includes('Server is ready'),
  });
  return { ...(await startGroup([server], await dataFolder('nats', dataDir))), server, address: `${LOOPBACK}:${port}` };
}

/** RabbitMQ's start script, and the folder that holds `erl` and `epmd`. */
async function findRabbit(dataDir: string) {
  const root = await unpackedFromDebian('rabbitmq-server');
  const script = join(root, 'usr/lib/rabbitmq/bin/rabbitmq-server');
  const erlang = join(root, 'usr/lib/erlang');
  const erts = (await readdir(erlang).catch(() => [])).find((name) => name.startsWith('erts-'));
  if (!erts) return { script, bin: dirname(realpathSync(findOnPath('erl'))), env: {} };
  // Debian's `erl` has its own root written into it.
  const bin = join(erlang, erts, 'bin');
  await mkdir(join(dataDir, 'bin'), { recursive: true });
  await writeFile(join(dataDir, 'bin/erl'), '#!/bin/sh\nexec "$BINDIR/erlexec" "$@"\n', { mode: 0o755 });
  const env = {
    ROOTDIR: erlang,
    BINDIR: bin,
    EMU: 'beam',
    PROGNAME: 'erl',
    PATH: `${dataDir}/bin:${process.env.PATH}`,
  };
  return { script, bin, env };
}

export async function startRabbit(dataDir: string) {
  const { script, bin, env } = await findRabbit(dataDir);
  const [port, nodePort, epmdPort] = [await freePort(), await freePort(), await freePort()];
  // Erlang would otherwise start a port mapper that outlives it.
  const epmd = new Server({
    name: 'epmd',
    launcher: processLauncher(join(bin, 'epmd')),
    args: ['-address', LOOPBACK, '-port', `${epmdPort}`],
    env: {},
    ports: [epmdPort],
    dataDir,
    isReady: async () => !(await canListen(epmdPort)),
  });
  const server: Server = new Server({
    name: 'RabbitMQ',
    launcher: processLauncher(script),
    args: [],
    env: {
      ...env,
      HOME: dataDir,
      ERL_EPMD_ADDRESS: LOOPBACK,
      ERL_EPMD_PORT: `${epmdPort}`,
      RABBITMQ_NODENAME: 'bench@localhost',
      RABBITMQ_NODE_IP_ADDRESS: LOOPBACK,
      RABBITMQ_NODE_PORT: `${port}`,
      RABBITMQ_DIST_PORT: `${nodePort}`,
      RABBITMQ_CONF_ENV_FILE: join(dataDir, 'none.env'),
      RABBITMQ_CONFIG_FILE: join(dataDir, 'none'),
      RABBITMQ_ENABLED_PLUGINS_FILE: join(dataDir, 'plugins'),
      RABBITMQ_MNESIA_BASE: join(dataDir, 'data'),
      RABBITMQ_LOG_BASE: join(dataDir, 'log'),
      // The script then becomes the server, instead of staying as its parent.
      RABBITMQ_ALLOW_INPUT: '1',
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '-noinput -kernel inet_dist_use_interface {127,0,0,1}',
    },
    ports: [port, nodePort],
    dataDir,
    isReady: async () => server.output().includes('completed with'),
  });
  await epmd.start();
  const group = await startGroup([epmd, server], await dataFolder('rabbit', dataDir));
  return { ...group, server, url: `amqp://${LOOPBACK}:${port}` };
}
