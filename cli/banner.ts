import { formatAddress } from '#runtime/network';
import type { RunningBroker } from './launch.ts';
import { advertisedAddress } from './settings/kafka-listeners.ts';
import { bucketIsInDataDir, type Plan } from './settings/plan.ts';
import { tlsOf } from './settings/security.ts';

function ackMeaning(plan: Plan): string[] {
  const lines = [];
  if (plan.durability === 'object') {
    lines.push('An ack means that the write is in the bucket, except in topics with weir.durability=wal.');
  } else if (plan.cluster) {
    lines.push(
      'An ack means that the write is fsynced here and on another broker, or else is in the bucket. It survives the',
      'loss of any one broker with its disk.',
    );
  } else {
    lines.push(
      "An ack means that the write is fsynced to this broker's WAL. It survives a crash or a power cut, and once it",
      `is flushed to the bucket (every ${plan.flushInterval / 1000} s), the loss of the WAL too.`,
    );
  }
  if (bucketIsInDataDir(plan)) {
    lines.push('The bucket is inside the data folder, so deleting that folder deletes everything; see --bucket.');
  }
  return lines;
}

/** What a started broker tells its user: where it listens, where the data is, and what an ack means. */
export function banner(plan: Plan, version: string, bound: RunningBroker['listeners']): string {
  const advertised = plan.advertiseHost === undefined ? '' : ` (advertised as ${plan.advertiseHost})`;
  const tls = (listener: Parameters<typeof tlsOf>[1]): string => (tlsOf(plan, listener) ? ' with TLS' : '');
  return [
    `Weir ${version} is ready as node ${plan.nodeId}${plan.zone === undefined ? '' : ` in zone ${plan.zone}`}.`,
    `  Kafka   ${formatAddress(bound.kafka)}${tls('kafka')}${advertised}`,
    ...bound.kafkaListeners.map((each) => {
      return `          ${formatAddress(each.address)}${tls(each)} (${each.name}, advertised as ${formatAddress(advertisedAddress(each))})`;
    }),
    `  gRPC    ${formatAddress(bound.grpc)}${tls('grpc')}`,
    `  HTTP    ${tls('http') ? 'https' : 'http'}://${formatAddress(bound.http)} (the console, /healthz, /readyz, /metrics)`,
    ...(bound.peer ? [`  Peers   ${formatAddress(bound.peer)}${tls('peer')}`] : []),
    `  Data    ${plan.dataDir}`,
    `  Bucket  ${plan.bucket}${plan.s3Endpoint === undefined ? '' : ` at ${plan.s3Endpoint}`}`,
    ...(plan.auth ? [`Clients must log in. The first administrator is ${plan.adminUser}.`] : []),
    ...ackMeaning(plan),
    '',
  ].join('\n');
}
