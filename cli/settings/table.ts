import { LOG_LEVELS } from '#runtime/node/log';
import { parseKafkaListeners } from './kafka-listeners.ts';
import { parseKeysUrl, parseListenerNames, parsePassword, parseUserName } from './security-values.ts';
import {
  durationBetween,
  integerBetween,
  oneOf,
  parseAdvertisedHost,
  parseBucket,
  parseHostNames,
  parseHttpUrl,
  parseHttpUrls,
  parseListener,
  parsePath,
  type Parser,
  parseSwitch,
  parseText,
  sizeBetween,
} from './values.ts';

export interface Setting<T = unknown> {
  /** How `--help` shows the value. A setting without one is a switch. */
  argument?: string;
  help: string;
  default?: string;
  parse: Parser<T>;
  /** `secret` values are never printed or trimmed. `list` values may be YAML sequences. */
  kind?: 'secret' | 'list';
}

const connections = integerBetween('1', '1000000');
const duration = durationBetween('1ms', '365d');

function listener(help: string, port: number): Setting<ReturnType<typeof parseListener>> & { default: string } {
  const address = `127.0.0.1:${port}`;
  return { argument: 'host:port', help, default: address, parse: (text) => parseListener(text, address) };
}

/** The settings of `weir serve`. `walSize` is `--wal-size`, `WEIR_WAL_SIZE`, and `wal-size` in the config file. */
export const SETTINGS = {
  dataDir: { argument: 'folder', help: 'holds the WAL and the metadata replica', default: '.weir', parse: parsePath },
  bucket: {
    argument: 'location',
    help: 'a folder, or s3://NAME[/PREFIX] (default: <data-dir>/bucket)',
    parse: parseBucket,
  },
  s3Endpoint: { argument: 'url', help: 'for MinIO and other S3-compatible stores', parse: parseHttpUrl },
  walSize: {
    argument: 'size',
    help: 'how much may wait for the bucket before producers are held back',
    default: '1GiB',
    parse: sizeBetween('4MiB', '1TiB'),
  },
  flushInterval: { argument: 'time', help: 'how old the unflushed tail gets', default: '2s', parse: duration },
  durability: {
    argument: 'wal|object',
    help: 'acknowledge after the fsync of the WAL, or once in the bucket',
    default: 'wal',
    parse: oneOf(['wal', 'object']),
  },
  queueMemory: {
    argument: 'size',
    help: 'what subscriptions may hold in memory before they stop scanning',
    default: '256MiB',
    parse: sizeBetween('1MiB', '1TiB'),
  },
  acceptLoss: { help: 'start although a WAL with acknowledged writes is gone', default: 'false', parse: parseSwitch },
  kafka: listener('listener for Kafka clients', 9092),
  kafkaListeners: {
    argument: 'listeners',
    help: 'further ones, comma-separated, each NAME=HOST:PORT[?advertise=HOST[:PORT]&tls=…&auth=off&sasl=…]',
    parse: parseKafkaListeners,
    kind: 'list',
  },
  grpc: listener('listener for gRPC clients', 9095),
  http: listener('listener for the console, health checks and metrics', 9090),
  httpHosts: {
    argument: 'names',
    help: 'comma-separated public DNS names by which browsers reach the console',
    parse: parseHostNames,
    kind: 'list',
  },
  peer: listener('listener for the other brokers of a cluster', 9096),
  advertiseHost: {
    argument: 'host',
    help: "the host that clients and peers are told (default: the listener's)",
    parse: parseAdvertisedHost,
  },
  maxConnections: { argument: 'count', help: 'for Kafka, and again for gRPC', default: '10000', parse: connections },
  maxConnectionsPerAddress: {
    argument: 'count',
    help: 'for each protocol (default: no limit of its own)',
    parse: connections,
  },
  tlsCert: { argument: 'file', help: 'PEM certificate chain; turns TLS on for every listener', parse: parsePath },
  tlsKey: { argument: 'file', help: 'PEM key of that certificate', parse: parsePath },
  tlsCa: { argument: 'file', help: 'PEM authorities that vouch for clients and peers', parse: parsePath },
  tlsClientAuth: {
    argument: 'optional|required',
    help: 'whether clients must show a certificate',
    default: 'optional',
    parse: oneOf(['optional', 'required']),
  },
  plaintext: {
    argument: 'listeners',
    help: 'which of kafka, grpc, http and peer go without TLS',
    parse: parseListenerNames,
    kind: 'list',
  },
  allowAnonymous: { help: 'listen beyond loopback without authentication', default: 'false', parse: parseSwitch },
  auth: { help: 'make clients log in', default: 'false', parse: parseSwitch },
  adminUser: { argument: 'name', help: 'the first administrator', default: 'admin', parse: parseUserName },
  adminPassword: { argument: 'password', help: 'applied whenever it is new', parse: parsePassword, kind: 'secret' },
  administrators: {
    argument: 'names',
    help: 'comma-separated; more users that no ACL binds',
    parse: (text) => text.split(',').map((name) => parseUserName(name.trim())),
    kind: 'list',
  },
  oauthJwks: { argument: 'url', help: "the keys of the tokens' issuer; turns bearer tokens on", parse: parseKeysUrl },
  oauthIssuer: { argument: 'name', help: "what a token's iss must be", parse: parseText },
  oauthAudience: { argument: 'name', help: "what a token's aud must include", parse: parseText },
  oauthUserClaim: { argument: 'claim', help: 'names the user', default: 'sub', parse: parseText },
  nodeId: { argument: 'id', help: 'unique in the cluster', default: '1', parse: integerBetween('0', '2147483647') },
  zone: { argument: 'name', help: 'failure zone, which Kafka calls the rack', parse: parseText },
  etcd: { argument: 'urls', help: 'comma-separated; turns the cluster on', parse: parseHttpUrls, kind: 'list' },
  clusterSecret: { argument: 'secret', help: 'what peers prove to each other', parse: String, kind: 'secret' },
  etcdPrefix: { argument: 'prefix', help: "of this cluster's keys in etcd", default: '/weir', parse: parseText },
  etcdCa: { argument: 'file', help: "PEM certificates that vouch for etcd's", parse: parsePath },
  etcdCert: { argument: 'file', help: 'PEM client certificate for etcd', parse: parsePath },
  etcdKey: { argument: 'file', help: 'PEM key of that certificate', parse: parsePath },
  etcdUser: { argument: 'name', help: 'user in etcd', parse: parseText },
  etcdPassword: { argument: 'password', help: 'password of that user', parse: String, kind: 'secret' },
  drainTimeout: { argument: 'time', help: 'how long a stop may take to flush', default: '25s', parse: duration },
  logLevel: { argument: 'level', help: LOG_LEVELS.join(', '), default: 'info', parse: oneOf(LOG_LEVELS) },
} as const satisfies Record<string, Setting>;

export type SettingName = keyof typeof SETTINGS;

/** Every setting, parsed. Sizes are in bytes, times in milliseconds, and paths absolute. */
export type SettingValues = {
  [Name in SettingName]:
    | ReturnType<(typeof SETTINGS)[Name]['parse']>
    | ((typeof SETTINGS)[Name] extends { default: string } ? never : undefined);
};

export const SETTING_NAMES = Object.keys(SETTINGS) as SettingName[];

/** The flag without its dashes, which is also the key in a config file. */
export function keyOf(name: string): string {
  return name.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`);
}

export function variableOf(name: string): string {
  return `WEIR_${keyOf(name).replaceAll('-', '_').toUpperCase()}`;
}
