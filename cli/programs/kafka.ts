/** Apache Kafka in KRaft mode on loopback, for the migration drill and for tests. */
import { randomBytes } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { freePort, LOOPBACK } from './ports.ts';
import type { Launcher } from './launcher.ts';
import { dataFolder, Server, type ServerGroup, startGroup } from './server.ts';

/** A shell in which `java` can run Kafka's broker. */
export interface KafkaProgram {
  launcher: Launcher;
  classpath: string;
}

export interface Kafka extends ServerGroup {
  nodes: Server[];
  /** Each as `host:port`. */
  brokers: string[];
  bootstrap: string;
}

/** Ports, by security protocol. */
type Listeners = Record<string, number>;

interface NodePorts {
  id: number;
  client: number;
  peer: number;
  controller: number;
  more: Listeners;
}

export interface KafkaOptions {
  /** Each node is a broker and a controller. One by default. */
  nodes?: number;
  /** Laid over Kafka's defaults in every node's server.properties. */
  properties?: Record<string, string | number | boolean>;
  /** More listeners for the first node. Each is named after its security protocol, such as `SASL_SSL`. */
  listeners?: Listeners;
  heap?: string;
  /** In place of those of Kafka's start script. */
  jvmFlags?: readonly string[];
  /** Must be new or empty. It is kept after `close`; by default a temporary folder, which is not. */
  dataDir?: string;
}

/** What Kafka's own start script passes. */
const JVM_FLAGS = [
  '-server',
  '-XX:+UseG1GC',
  '-XX:MaxGCPauseMillis=20',
  '-XX:InitiatingHeapOccupancyPercent=35',
  '-XX:+ExplicitGCInvokesConcurrent',
  '-XX:MaxInlineLevel=15',
  '-Djava.awt.headless=true',
];

export const QUIET_LOGS = '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn';

/** A short-lived JVM spends most of its time compiling and collecting unless told not to. */
export const QUICK_JVM = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', QUIET_LOGS];

// Arguments: the node's folder, the cluster id, then the JVM's flags. Only the first start formats the folder.
const FORMAT_AND_RUN = `
  folder=$1 cluster=$2; shift 2
  [ -f "$folder/log/meta.properties" ] ||
    java -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format --cluster-id "$cluster" --config "$folder/server.properties" || exit
  exec java "$@" kafka.Kafka "$folder/server.properties"`;

/** Resolves once every broker answers. */
export async function startKafkaFrom(
  { launcher, classpath }: KafkaProgram,
  { nodes = 1, properties = {}, listeners = {}, heap = '1g', jvmFlags = JVM_FLAGS, dataDir }: KafkaOptions = {},
): Promise<Kafka> {
  const folder = await dataFolder('kafka', dataDir);
  const clusterId = Buffer.concat([Buffer.from('wei'), randomBytes(13)]).toString('base64url');
  const layout: NodePorts[] = [];
  for (let id = 1; id <= nodes; id++) {
    layout.push({
      id,
      client: await freePort(),
      peer: await freePort(),
      controller: await freePort(),
      more: id === 1 ? listeners : {},
    });
  }
  const servers: Server[] = [];
  for (const node of layout) {
    const nodeDir = join(folder.path, `node-${node.id}`);
    const settings = { ...baseProperties(node, layout, launcher), 'log.dirs': join(nodeDir, 'log'), ...properties };
    const lines = Object.entries(settings).map(([name, value]) => `${name}=${value}\n`);
    await mkdir(nodeDir, { recursive: true });
    await writeFile(join(nodeDir, 'server.properties'), lines.join(''));
    servers.push(
      new Server({
        name: `Apache Kafka node ${node.id}`,
        launcher,
        args: [
          '-c',
          FORMAT_AND_RUN,
          'kafka',
          nodeDir,
          clusterId,
          `-Xms${heap}`,
          `-Xmx${heap}`,
          ...jvmFlags,
          QUIET_LOGS,
        ],
        env: { CLASSPATH: classpath },
        ports: [node.client, node.peer, node.controller, ...Object.values(node.more)],
        dataDir: nodeDir,
        isReady: async () => (await brokersKnownTo(node.client)) > 0,
      }),
    );
  }
  const brokers = layout.map((node) => `${LOOPBACK}:${node.client}`);
  return { ...(await startGroup(servers, folder)), nodes: servers, brokers, bootstrap: brokers.join(',') };
}

function baseProperties(
  node: NodePorts,
  layout: NodePorts[],
  { bindHost, peerHost }: Launcher,
): Record<string, string | number> {
  const replicas = Math.min(layout.length, 3);
  const inSync = Math.min(layout.length, 2);
  const more = (host: string): string =>
    Object.entries(node.more)
      .map(([name, port]) => `,${name}://${host}:${port}`)
      .join('');
  return {
    'process.roles': 'broker,controller',
    'node.id': node.id,
    'controller.quorum.voters': layout.map(({ id, controller }) => `${id}@${peerHost}:${controller}`).join(','),
    listeners: `PLAINTEXT://${bindHost}:${node.client},PEER://${bindHost}:${node.peer},CONTROLLER://${bindHost}:${node.controller}${more(bindHost)}`,
    'advertised.listeners': `PLAINTEXT://${LOOPBACK}:${node.client},PEER://${peerHost}:${node.peer},CONTROLLER://${peerHost}:${node.controller}${more(LOOPBACK)}`,
    'listener.security.protocol.map':
      'PLAINTEXT:PLAINTEXT,PEER:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT',
    'controller.listener.names': 'CONTROLLER',
    'inter.broker.listener.name': 'PEER',
    'offsets.topic.replication.factor': replicas,
    'transaction.state.log.replication.factor': replicas,
    'transaction.state.log.min.isr': inSync,
    'share.coordinator.state.topic.replication.factor': replicas,
    'share.coordinator.state.topic.min.isr': inSync,
  };
}

/** Size, Metadata v1, correlation id 0, no client id, no topics. */
const METADATA_REQUEST = Buffer.from('0000000e' + '00030001' + '00000000' + 'ffff' + '00000000', 'hex');

/** Kafka binds its port long before it serves, so only an answer shows that it is ready. */
function brokersKnownTo(port: number): Promise<number> {
  return new Promise<number>((resolve) => {
    const socket = connect({ port, host: LOOPBACK, timeout: 5000 });
    socket.write(METADATA_REQUEST);
    socket.on('readable', () => {
      const head = socket.read(12) as Buffer | null;
      if (head?.length !== 12) return;
      resolve(head.readInt32BE(8));
      socket.destroy();
    });
    socket.on('timeout', () => socket.destroy());
    socket.on('error', () => resolve(0));
    socket.on('close', () => resolve(0));
  });
}
