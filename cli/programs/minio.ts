import { type CondaProgram, defaultToolsDir, findOrInstall } from './install.ts';
import { type Launcher, processLauncher } from './launcher.ts';
import { freePort, LOOPBACK } from './ports.ts';
import { answersOk, dataFolder, Server, type ServerGroup, startGroup } from './server.ts';

export const MINIO: CondaProgram = { command: 'minio', packageName: 'minio-server' };

const REGION = 'us-east-1';
const LOCAL_CREDENTIALS = { accessKeyId: 'weir-local', secretAccessKey: 'weir-local-secret' };

export interface MinioOptions {
  /** Kept after `close`. By default a temporary folder, which is not. */
  dataDir?: string;
  port?: number;
  credentials?: { accessKeyId: string; secretAccessKey: string };
  /** By default MinIO comes from PATH, else from conda-forge. */
  launcher?: Launcher;
}

export interface Minio extends ServerGroup {
  readonly server: Server;
  readonly endpoint: string;
  readonly port: number;
  readonly region: string;
  readonly credentials: { accessKeyId: string; secretAccessKey: string };
  /** Gives an AWS SDK the credentials and region, and keeps it from looking for them on the network. */
  readonly env: Record<string, string>;
}

/** Starts a MinIO without buckets on loopback, and resolves once it serves. */
export async function startMinio(options: MinioOptions = {}): Promise<Minio> {
  const launcher = options.launcher ?? processLauncher(await findOrInstall(MINIO, defaultToolsDir()));
  const credentials = options.credentials ?? LOCAL_CREDENTIALS;
  const port = options.port ?? (await freePort());
  const folder = await dataFolder('minio', options.dataDir);
  const endpoint = `http://${LOOPBACK}:${port}`;
  const server = new Server({
    name: 'MinIO',
    launcher,
    args: ['server', folder.path, '--quiet', '--address', `${launcher.bindHost}:${port}`],
    env: {
      MINIO_ROOT_USER: credentials.accessKeyId,
      MINIO_ROOT_PASSWORD: credentials.secretAccessKey,
      MINIO_UPDATE: 'off',
      MINIO_BROWSER: 'off',
    },
    ports: [port],
    dataDir: folder.path,
    // The `live` and `ready` probes pass before the object layer is up; this one does not.
    isReady: () => answersOk(`${endpoint}/minio/health/cluster`),
  });
  const env = {
    AWS_ACCESS_KEY_ID: credentials.accessKeyId,
    AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey,
    AWS_REGION: REGION,
    AWS_EC2_METADATA_DISABLED: 'true',
  };
  return { ...(await startGroup([server], folder)), server, endpoint, port, region: REGION, credentials, env };
}
