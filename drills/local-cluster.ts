/** Brokers, MinIO and etcd that belong to one drill: real processes on loopback, none of which can outlive it. */
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import type { Tuning } from '#broker/settings';
import { DevBroker } from '#cli/dev/broker';
import { type Etcd, startEtcd } from '#cli/programs/etcd';
import type { Launcher } from '#cli/programs/launcher';
import { type Minio, startMinio } from '#cli/programs/minio';
import { freePort, LOOPBACK } from '#cli/programs/ports';
import { SETTING_NAMES, variableOf } from '#cli/settings/table';
import { refusal } from '#cli/settings/values';
import type { Target } from './target.ts';

export interface Programs {
  /** The script that runs `weir`. */
  weir: string;
  /** By default these come from PATH, else from conda-forge. */
  minio?: Launcher;
  etcd?: Launcher;
  /** An Apache Kafka that runs already, and its jars. By default the migration drill starts its own. */
  kafka?: { bootstrap: string; classpath: string };
}

export interface ClusterOptions {
  /** 3 by default, each in a zone of its own. */
  brokers?: number;
  /** More flags for `weir serve`. */
  flags?: readonly string[] | ((nodeId: number, ports: DevBroker['ports']) => readonly string[]);
  /** More variables, for brokers and for `weir()`. */
  env?: Readonly<Record<string, string>>;
  tuning?: Partial<Tuning>;
  /** Puts something between the brokers and MinIO: given MinIO's port, it returns the port that they should use. */
  bucketPort?: (minioPort: number) => Promise<number>;
}

const COMMAND_TIMEOUT_MS = 120_000;

export class LocalCluster implements Target {
  /** By node id, running or not. `broker.server` has `start`, `stop`, `kill`, `pause` and `resume`. */
  readonly brokers = new Map<number, DevBroker>();

  private constructor(
    readonly minio: Minio,
    readonly etcd: Etcd,
    private readonly plan: { dataDir: string; script: string; env: Record<string, string> },
    private readonly flags: ClusterOptions['flags'] = [],
  ) {}

  /** Starts MinIO and etcd, and no broker yet. `defer` is given whatever has to be ended. */
  static async prepare(
    options: ClusterOptions,
    { dataDir, programs, defer }: { dataDir: string; programs: Programs; defer: (end: () => Promise<void>) => void },
  ): Promise<LocalCluster> {
    const own = <T extends Minio | Etcd>(group: T): T => (defer(() => group.close()), group);
    const starts = [
      startMinio({ launcher: programs.minio, dataDir: `${dataDir}/minio` }).then(own),
      startEtcd({ launcher: programs.etcd, dataDir: `${dataDir}/etcd` }).then(own),
    ] as const;
    await Promise.allSettled(starts);
    const [minio, etcd] = await Promise.all(starts);
    const env = {
      // The user's settings are meant for their own cluster. An empty variable counts as unset.
      ...Object.fromEntries(SETTING_NAMES.map((name) => [variableOf(name), ''])),
      ...minio.env,
      AWS_PROFILE: '',
      AWS_SESSION_TOKEN: '',
      WEIR_CONFIG: '',
      WEIR_BUCKET: 's3://weir',
      WEIR_S3_ENDPOINT: `http://${LOOPBACK}:${(await options.bucketPort?.(minio.port)) ?? minio.port}`,
      WEIR_ETCD: etcd.endpoints.join(','),
      WEIR_CLUSTER_SECRET: randomUUID(),
      WEIR_TUNING: JSON.stringify(options.tuning ?? {}),
      ...options.env,
    };
    const cluster = new LocalCluster(minio, etcd, { dataDir, script: programs.weir, env }, options.flags);
    defer(async () => void (await Promise.all(cluster.all.map(({ server }) => server.kill()))));
    return cluster;
  }

  /** For `weir` commands that run beside the brokers. */
  get env(): Readonly<Record<string, string>> {
    return this.plan.env;
  }

  get servers(): string[] {
    return this.all.map(({ ports }) => `${LOOPBACK}:${ports.grpc}`);
  }

  get bootstrap(): string[] {
    return this.all.map(({ ports }) => `${LOOPBACK}:${ports.kafka}`);
  }

  get metricsUrls(): string[] {
    return this.running.map(({ ports }) => `http://${LOOPBACK}:${ports.http}/metrics`);
  }

  get all(): DevBroker[] {
    return [...this.brokers.values()];
  }

  get running(): DevBroker[] {
    return this.all.filter(({ server }) => server.pid !== undefined);
  }

  broker(nodeId: number): DevBroker {
    return this.brokers.get(nodeId)!;
  }

  /** Starts a broker with this id, and resolves once it is ready. A former one's ports and folder are used again. */
  async add(nodeId: number, flags = this.flags): Promise<DevBroker> {
    const ports = this.brokers.get(nodeId)?.ports ?? {
      kafka: await freePort(),
      grpc: await freePort(),
      http: await freePort(),
      peer: await freePort(),
    };
    const broker = new DevBroker(nodeId, ports, {
      ...this.plan,
      flags: typeof flags === 'function' ? flags(nodeId, ports) : flags,
    });
    this.brokers.set(nodeId, broker);
    await broker.server.start();
    return broker;
  }

  /** SIGKILL, and its disk is wiped. */
  async destroy(nodeId: number): Promise<void> {
    const { server } = this.broker(nodeId);
    await server.kill();
    await rm(server.dataDir, { recursive: true, force: true });
  }

  /** Runs a `weir` command as this cluster's operator would, and resolves with what it prints. */
  weir(...args: string[]): Promise<string> {
    const server = `${LOOPBACK}:${this.running[0]?.ports.grpc ?? 0}`;
    const options = { env: { ...process.env, WEIR_SERVER: server, ...this.plan.env }, timeout: COMMAND_TIMEOUT_MS };
    return new Promise((resolve, reject) => {
      execFile(process.execPath, [this.plan.script, ...args], options, (error, stdout, stderr) => {
        if (!error) return resolve(stdout);
        reject(refusal(`weir ${args.join(' ')} failed: ${/^weir: (.*)$/m.exec(stderr)?.[1] ?? error.message}`));
      });
    });
  }
}
