import { join } from 'node:path';
import { type CondaProgram, defaultToolsDir, findOrInstall } from './install.ts';
import { type Launcher, processLauncher } from './launcher.ts';
import { freePort, LOOPBACK } from './ports.ts';
import { answersOk, dataFolder, Server, type ServerGroup, startGroup } from './server.ts';

export const ETCD: CondaProgram = { command: 'etcd', packageName: 'etcd' };

export interface EtcdPorts {
  client: number;
  peer: number;
}

export interface EtcdOptions {
  /** How many members, on free ports; or each member's ports, which data that is kept needs. One by default. */
  members?: number | readonly EtcdPorts[];
  /** Kept after `close`. By default a temporary folder, which is not. */
  dataDir?: string;
  /** More of etcd's flags, for every member. */
  flags?: readonly string[];
  /** By default etcd comes from PATH, else from conda-forge. */
  launcher?: Launcher;
}

export interface Etcd extends ServerGroup {
  /** A member's `start` waits for a quorum, so after stopping most of them use the group's `start`. */
  readonly members: readonly Server[];
  /** The members' client URLs, in the same order. */
  readonly endpoints: readonly string[];
}

/** Starts an etcd cluster on loopback, and resolves once every member has a leader. */
export async function startEtcd(options: EtcdOptions = {}): Promise<Etcd> {
  const launcher = options.launcher ?? processLauncher(await findOrInstall(ETCD, defaultToolsDir()));
  const layout = await portsOf(options.members ?? 1);
  const folder = await dataFolder('etcd', options.dataDir);
  const nameOf = (index: number): string => `member-${index + 1}`;
  const clientUrl = (ports: EtcdPorts): string => `http://${LOOPBACK}:${ports.client}`;
  const peerUrl = (ports: EtcdPorts): string => `http://${launcher.peerHost}:${ports.peer}`;
  const cluster = layout.map((ports, index) => `${nameOf(index)}=${peerUrl(ports)}`).join(',');
  const members = layout.map((ports, index) => {
    const dataDir = join(folder.path, nameOf(index));
    return new Server({
      name: `etcd ${nameOf(index)}`,
      launcher,
      args: [
        `--name=${nameOf(index)}`,
        `--data-dir=${dataDir}`,
        `--listen-client-urls=http://${launcher.bindHost}:${ports.client}`,
        `--advertise-client-urls=${clientUrl(ports)}`,
        `--listen-peer-urls=http://${launcher.bindHost}:${ports.peer}`,
        `--initial-advertise-peer-urls=${peerUrl(ports)}`,
        `--initial-cluster=${cluster}`,
        ...(options.flags ?? []),
      ],
      // etcd 3.4 refuses to start on Arm without this.
      env: process.arch === 'arm64' ? { ETCD_UNSUPPORTED_ARCH: 'arm64' } : {},
      ports: [ports.client, ports.peer],
      dataDir,
      isReady: () => answersOk(`${clientUrl(ports)}/health`),
    });
  });
  return { ...(await startGroup(members, folder)), members, endpoints: layout.map(clientUrl) };
}

async function portsOf(members: number | readonly EtcdPorts[]): Promise<readonly EtcdPorts[]> {
  if (typeof members !== 'number') return members;
  return Promise.all(
    Array.from({ length: members }, async () => ({ client: await freePort(), peer: await freePort() })),
  );
}
