import { AUDIT_TOPIC, CLUSTER } from '#broker/access/model';
import { anonymous } from '#broker/principal';
import { readRecords } from '#protocol/records';
import { WeirError } from '#runtime/errors';
import { batchesIn } from '../../support/kafka-requests.ts';
import { Queue } from '../queues/rig.ts';

/** The principal of the queue rig. */
export const ADMIN = anonymous('test');
export const ALICE = { name: 'User:alice', host: '10.0.0.1' };
export const HOUR_MS = 3_600_000;

/** Runs `body` on a broker that enforces access, with the topic `jobs` and its subscription `work`. */
export function enforced(body, settings = {}) {
  return Queue.run({ broker: { access: { administrators: [ADMIN.name] } }, ...settings }, body);
}

/** From words such as `allow read topic jobs`. A name that ends in `*` after some letters is a prefix. */
export function acl(words: string, fields = {}) {
  const [permission, operation, resourceType, name = CLUSTER.name] = words.split(' ');
  const pattern = /.\*$/.test(name)
    ? { patternType: 'prefixed', resourceName: name.slice(0, -1) }
    : { patternType: 'literal', resourceName: name };
  return { principal: ALICE.name, host: '*', permission, operation, resourceType, ...pattern, ...fields };
}

export const grant = (broker, ...rules) =>
  broker.access.rules.createAcls(
    ADMIN,
    rules.map((rule) => (typeof rule === 'string' ? acl(rule) : rule)),
  );

export const codeOf = (outcome) => (outcome instanceof WeirError ? outcome.code : 'ok');
export const outcomeOf = (work: Promise<unknown>) =>
  work.then((result) => codeOf(Array.isArray(result) ? result[0] : result), codeOf);

export async function fetchValues(broker, principal, topic, { offset = 0, maxBytes = 1 << 24, ...fields } = {}) {
  const reads = [{ topic, partition: 0, offset, maxBytes }];
  const [fetched] = await broker.topics.fetch(principal, { reads, minBytes: 1, maxBytes, maxWaitMs: 0, ...fields });
  if (fetched instanceof WeirError) throw fetched;
  return batchesIn(fetched.batches).flatMap((batch) => readRecords(batch).map(({ value }) => String(value)));
}

export async function auditOf(queue: Queue) {
  await queue.sleep(11_000);
  const request = { topic: AUDIT_TOPIC, from: { at: 'earliest' }, until: 'end', visibility: 'committed' };
  const events = [];
  for await (const { records } of queue.broker.routing.reading.read(ADMIN, request, new AbortController().signal)) {
    events.push(...records.map(({ value }) => JSON.parse(value)));
  }
  return events;
}
