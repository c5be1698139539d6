/** `weir dev`. Its children cannot outlive it, however it ends, and they recover from that at the next run. */
import { randomUUID } from 'node:crypto';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { nodeDisk } from '#runtime/node/disk';
import { exitWith } from '../exit.ts';
import { startEtcd } from '../programs/etcd.ts';
import { startMinio } from '../programs/minio.ts';
import { canListen, LOOPBACK } from '../programs/ports.ts';
import { counted, printLines, table } from '../remote/output.ts';
import { SETTINGS } from '../settings/table.ts';
import { refusal } from '../settings/values.ts';
import { onStopSignal } from '../stop-signal.ts';
import { DevBroker, portsOf } from './broker.ts';
import type { DevOptions } from './command.ts';

const STOPPED_EARLY = 'stopped before all was flushed; the next run on this folder recovers the rest';

const addressOf = (port: number): string => `${LOOPBACK}:${port}`;

function welcome(brokers: readonly DevBroker[], places: string[]): string[] {
  const rows = brokers.map(({ nodeId, server, ports }) => [
    nodeId,
    server.pid,
    addressOf(ports.kafka),
    addressOf(ports.grpc),
    `http://${addressOf(ports.http)}`,
  ]);
  const grpc = addressOf(brokers[0]!.ports.grpc);
  return [
    `Weir is ready with ${counted(brokers.length, 'broker')}.`,
    '',
    ...table(['BROKER', 'PID', 'KAFKA', 'GRPC', 'HTTP'], rows),
    '',
    `Connect  ${brokers.map(({ ports }) => addressOf(ports.kafka)).join(',')}`,
    ...places,
    `Look     weir cluster status${grpc === SETTINGS.grpc.default ? '' : ` --server ${grpc}`}`,
    ...(brokers.length > 1 ? [`Try      kill -9 ${brokers.at(-1)!.server.pid}`] : []),
    '',
    'Ctrl-C flushes and stops everything. The data stays.',
  ];
}

export async function runDev({ brokers: count, port, dataDir }: DevOptions): Promise<void> {
  const layout = Array.from({ length: count }, (_, index) => portsOf(port, index + 1));
  const others = { minio: port + 5, client: port + 6, peer: port + 7 };
  for (const wanted of [...layout, others].flatMap((ports) => Object.values(ports))) {
    if (!(await canListen(wanted)))
      throw refusal(`port ${wanted} is taken; stop what has it, or choose another --port`);
  }
  await mkdir(dataDir, { recursive: true });
  const lock = nodeDisk.lock(join(dataDir, 'lock'));
  if (!lock) throw refusal(`another weir dev is running on ${dataDir}; stop it, or choose another --data-dir`);

  printLines(['Starting MinIO and etcd. The first run may have to download them.']);
  const [minio, etcd] = await Promise.all([
    startMinio({ port: others.minio, dataDir: join(dataDir, 'minio') }),
    startEtcd({ members: [others], dataDir: join(dataDir, 'etcd') }),
  ]);
  const env = {
    ...minio.env,
    WEIR_BUCKET: 's3://weir',
    WEIR_S3_ENDPOINT: minio.endpoint,
    WEIR_ETCD: etcd.endpoints.join(','),
    WEIR_CLUSTER_SECRET: randomUUID(),
  };
  const brokers = layout.map((ports, index) => new DevBroker(index + 1, ports, { dataDir, env }));
  await Promise.all(brokers.map(({ server }) => server.start()));

  const stop = new AbortController();
  onStopSignal(STOPPED_EARLY, () => stop.abort());
  for (const [name, server] of Object.entries({ MinIO: minio.server, etcd: etcd.members[0]! })) {
    void server.exited().then(() => stop.signal.aborted || exitWith(refusal(`${name} has ended; ${STOPPED_EARLY}`)));
  }
  const { accessKeyId, secretAccessKey } = minio.credentials;
  printLines(
    welcome(brokers, [
      `Bucket   ${env.WEIR_BUCKET} at ${minio.endpoint} (key ${accessKeyId}, secret ${secretAccessKey})`,
      `etcd     ${env.WEIR_ETCD}`,
      `Data     ${dataDir}, with a log for each broker`,
    ]),
  );
  const supervising = brokers.map((broker) => broker.keepRunning(stop.signal));
  await new Promise((resolve) => stop.signal.addEventListener('abort', resolve));

  printLines(['Stopping: flushing everything to the bucket. A second signal exits at once.']);
  const complaints = await Promise.all(brokers.map((broker) => broker.stop()));
  await Promise.all([...supervising, minio.stop(), etcd.stop()]);
  lock.release();
  if (complaints.some(Boolean)) throw refusal(complaints.filter(Boolean).join('; '));
  printLines([`Stopped. The next run goes on from ${dataDir}.`]);
}
