import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, sep } from 'node:path';
import { messageOf } from '#runtime/errors';
import { formatAddress } from '#runtime/network';
import { checkSecurity } from './security.ts';
import { keyOf, type SettingName, type SettingValues } from './table.ts';
import { isBucketUrl, isWildcard, refusal } from './values.ts';

export interface ClusterPlan {
  secret: string;
  etcd: {
    urls: string[];
    prefix: string;
    /** PEM contents. */
    tls: { ca?: Buffer; cert?: Buffer; key?: Buffer };
    auth?: { user: string; password: string };
  };
}

/** Settings that have been checked against each other. */
export interface Plan extends SettingValues {
  bucket: string;
  /** Undefined for a lone broker. */
  cluster: ClusterPlan | undefined;
}

const NEEDS: [SettingName, SettingName][] = [
  ['etcd', 'clusterSecret'],
  ['etcdCa', 'etcd'],
  ['etcdCert', 'etcd'],
  ['etcdUser', 'etcd'],
  ['etcdCert', 'etcdKey'],
  ['etcdKey', 'etcdCert'],
  ['etcdUser', 'etcdPassword'],
  ['etcdPassword', 'etcdUser'],
  ['tlsCert', 'tlsKey'],
  ['tlsKey', 'tlsCert'],
  ['tlsCa', 'tlsCert'],
  ['oauthJwks', 'oauthIssuer'],
  ['oauthJwks', 'oauthAudience'],
  ['oauthIssuer', 'oauthJwks'],
  ['oauthAudience', 'oauthJwks'],
];

/** Follows symbolic links as far as the path exists. */
function realPath(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(realPath(dirname(path)), basename(path));
}

export function bucketIsInDataDir({ bucket, dataDir }: { bucket: string; dataDir: string }): boolean {
  return !isBucketUrl(bucket) && join(realPath(bucket), sep).startsWith(join(realPath(dataDir), sep));
}

function checkFolder(name: SettingName, path: string): void {
  let nearest = path;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  if (!statSync(nearest).isDirectory()) throw refusal(`--${keyOf(name)} needs a folder, but ${nearest} is a file`);
}

function checkStorage(values: SettingValues, bucket: string): void {
  const { dataDir } = values;
  checkFolder('dataDir', dataDir);
  if (isBucketUrl(bucket)) return;
  checkFolder('bucket', bucket);
  if (values.s3Endpoint) throw refusal('--s3-endpoint needs --bucket s3://NAME; without it the bucket is a folder');
  if (bucketIsInDataDir({ bucket: dataDir, dataDir: bucket })) {
    throw refusal(`the data folder ${dataDir} cannot be the bucket or inside it; give each its own folder`);
  }
  if (values.etcd && bucketIsInDataDir({ bucket, dataDir })) {
    throw refusal("a cluster's bucket cannot be inside a data folder; give --bucket a place that all brokers share");
  }
}

function checkAdvertised(values: SettingValues): void {
  if (values.advertiseHost !== undefined) return;
  for (const name of values.etcd ? (['kafka', 'peer'] as const) : (['kafka'] as const)) {
    if (!isWildcard(values[name].host)) continue;
    const flag = `--${name} ${formatAddress(values[name])}`;
    throw refusal(
      `${flag} is no address to connect to; add --advertise-host with the name by which others reach this broker`,
    );
  }
}

function readPem(values: SettingValues, name: 'etcdCa' | 'etcdCert' | 'etcdKey'): Buffer | undefined {
  const path = values[name];
  if (path === undefined) return undefined;
  let pem: Buffer;
  try {
    pem = readFileSync(path);
  } catch (error) {
    throw refusal(`cannot read --${keyOf(name)}: ${messageOf(error)}`);
  }
  if (!pem.includes('-----BEGIN ')) throw refusal(`--${keyOf(name)} ${path} is not a PEM file`);
  return pem;
}

function planCluster(values: SettingValues): ClusterPlan | undefined {
  const { etcd: urls, clusterSecret: secret, etcdUser: user, etcdPassword: password } = values;
  if (urls === undefined || secret === undefined) return undefined;
  const secure = urls.filter((url) => url.startsWith('https:')).length;
  if (secure > 0 && secure < urls.length) throw refusal('--etcd mixes http and https URLs');
  if (secure === 0 && (values.etcdCa ?? values.etcdCert))
    throw refusal('certificates for etcd need https URLs in --etcd');
  const tls = { ca: readPem(values, 'etcdCa'), cert: readPem(values, 'etcdCert'), key: readPem(values, 'etcdKey') };
  const auth = user !== undefined && password !== undefined ? { user, password } : undefined;
  return { secret, etcd: { urls, prefix: values.etcdPrefix, tls, auth } };
}

/** Refuses settings that cannot work together. It changes nothing on disk. */
export function planBroker(values: SettingValues): Plan {
  for (const [name, needed] of NEEDS) {
    if (values[name] !== undefined && values[needed] === undefined) {
      throw refusal(`--${keyOf(name)} needs --${keyOf(needed)}`);
    }
  }
  const bucket = values.bucket ?? join(values.dataDir, 'bucket');
  checkStorage(values, bucket);
  checkAdvertised(values);
  checkSecurity(values);
  return { ...values, bucket, cluster: planCluster(values) };
}
