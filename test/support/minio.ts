import { Client } from 'minio';
import { type MinioOptions, startMinio as start } from '../../cli/programs/minio.ts';
import { LOOPBACK } from '../../cli/programs/ports.ts';
import { program } from './programs.ts';

/** A real MinIO, with `client`: MinIO's own client, a judge that shares no code with Weir. */
export async function startMinio(options: MinioOptions = {}) {
  const minio = await start({ launcher: await program('minio'), ...options });
  const client = new Client({
    endPoint: LOOPBACK,
    port: minio.port,
    useSSL: false,
    region: minio.region,
    accessKey: minio.credentials.accessKeyId,
    secretKey: minio.credentials.secretAccessKey,
  });
  return { ...minio, client };
}
