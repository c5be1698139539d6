/**
 * Every Kafka API, gRPC method and HTTP route, taken from the broker's own tables: as nobody, as a user who lacks one of
 * the rights, and as one with just those. Something new needs its rule in test/support/access-rules.ts.
 */
import { status } from '@grpc/grpc-js';
import { afterAll, describe, expect, test } from 'vitest';
import { METHODS } from '#gateway/grpc/methods';
import { SECTIONS } from '#gateway/http/sections';
import { ErrorCode } from '#protocol/generated/error-codes';
import { GRPC_RULES, HTTP_RULES, KAFKA_LOGIN, KAFKA_RULES, type Rule } from '../support/access-rules.ts';
import { ADMIN, AUTH_ARGS, addUser, basicHeader, connectKafkaAs } from '../support/auth.ts';
import { EARLIEST, grpcApi, recordsOf } from '../support/grpc.ts';
import { APIS, connectKafka } from '../support/kafka-wire.ts';
import { registryAt } from '../support/registry.ts';
import { startWeir } from '../support/weir.ts';

const weir = await startWeir({ args: AUTH_ARGS });
const login = await addUser(weir.ports.grpc);
const principal = `User:${login.username}`;
const [admin, user, nobody] = [ADMIN, login, {}].map((who) => grpcApi(weir.ports.grpc, who));
const [adminWire, userWire] = await Promise.all([ADMIN, login].map((who) => connectKafkaAs(weir.bootstrap, who)));
afterAll(async () => {
  for (const each of [admin, user, nobody, adminWire, userWire]) each.close();
  await weir.dispose();
});

const KAFKA_DENIALS = Object.entries(ErrorCode).flatMap(([name, code]) =>
  /AUTHORIZATION_FAILED/.test(name) ? code : [],
);
const text = (value) => JSON.stringify(value, (_, each) => (typeof each === 'bigint' ? String(each) : each));

let subjectCount = 0;

/** A topic with a record, and what else of the same name the rule is about. */
async function newSubject(title: string, { needs }: Rule) {
  const name = `walk-${++subjectCount}-x`;
  if (!needs.some((need) => !need.endsWith('cluster'))) return { name };
  if (title.includes('/registry')) {
    const registry = registryAt(weir.httpUrl, basicHeader(ADMIN));
    return {
      name,
      schemaId: (await registry.register(`${name}-value`, { type: 'fixed', name: `F${subjectCount}`, size: 1 })).id,
    };
  }
  const { topic } = await admin.createTopic({ name });
  await admin.publish({ topic: name, records: recordsOf(['a']) });
  if (needs.some((need) => need.endsWith('group'))) {
    await admin.resetGroupOffsets({ group: name, topic: name, to: EARLIEST });
    if (!(title in KAFKA_RULES))
      await admin.createSubscription({ name, topic: name, settings: { deadLetterTopic: '' } });
  }
  if (title === 'ListTransactions')
    await adminWire.call('InitProducerId', { transactionalId: name, transactionTimeoutMs: 1000 });
  const erasing = title === 'getErasure' ? await admin.eraseKey({ name, key: Buffer.from('key') }) : undefined;
  return { name, topicId: topic.id, erasureId: erasing?.erasure.id };
}

async function holdOnly(needs: string[], name: string) {
  const acls = needs.map((need) => {
    const [operation, resourceType] = need.split(' ');
    const pattern =
      resourceType === 'cluster' ? { resourceName: 'kafka-cluster' } : { resourceName: name, patternType: 'prefixed' };
    return { principal, operation, resourceType, ...pattern };
  });
  await admin.deleteAcls({ filters: [{ principal }] });
  if (acls.length > 0) await admin.createAcls({ acls });
}

/** `ask` gives `denied`, or else the answer as text. */
async function walk(title: string, rule: Rule, ask: (subject) => Promise<string>) {
  expect(rule, `${title} has no rule`).toBeDefined();
  const subject = await newSubject(title, rule);
  for (const lacking of rule.needs) {
    await holdOnly(
      rule.needs.filter((need) => need !== lacking),
      subject.name,
    );
    const answer = await ask(subject);
    if (rule.filters) expect(answer, `without ${lacking}`).not.toContain(subject.name);
    else expect(answer, `without ${lacking}`).toBe('denied');
  }
  await holdOnly(rule.needs, subject.name);
  const answer = await ask(subject);
  expect(answer).not.toBe('denied');
  if (rule.filters) expect(answer).toContain(subject.name);
}

const kafkaNames = [...APIS.values()].filter(({ key }) => userWire.advertised.has(key)).map(({ name }) => name);
const routes = (await Promise.all(SECTIONS.map((section) => section.routes({})))).flat();
const routeNames = routes.map(({ method, path }) => `${method} ${path}`);

test('no rule is left over', () => {
  const served = [...kafkaNames, ...METHODS.map(({ descriptor }) => descriptor.localName), ...routeNames];
  const ruled = [KAFKA_RULES, GRPC_RULES, HTTP_RULES].flatMap(Object.keys);
  expect(ruled.filter((name) => !served.includes(name))).toEqual([]);
  expect(kafkaNames).toHaveLength(userWire.advertised.size);
});

describe('Kafka', () => {
  test.for(kafkaNames.filter((name) => !KAFKA_LOGIN.includes(name)))('%s', async (name) => {
    const rule = KAFKA_RULES[name];
    const call = (wire, subject) => {
      const { version, ...request } = rule.request(subject);
      return wire.call(name, request, version);
    };
    await walk(name, rule, async (subject) => {
      const answer = text(await call(userWire, subject));
      const codes = Array.from(answer.matchAll(/errorCode":(\d+)/gi), ([, code]) => Number(code));
      return codes.some((code) => KAFKA_DENIALS.includes(code)) ? 'denied' : answer;
    });
    await expect(call(await connectKafka(weir.bootstrap), { name: 'any' })).rejects.toThrow('the connection closed');
  });
});

describe('gRPC', () => {
  test.for(METHODS.map(({ descriptor }) => [descriptor.localName, descriptor.methodKind]))(
    '%s',
    async ([name, kind]) => {
      const rule = GRPC_RULES[name];
      const call = (api, subject) => (kind === 'unary' ? api[name](rule.request(subject)) : rule.request(subject, api));
      await walk(name, rule, (subject) =>
        call(user, subject).then(text, (error) => {
          expect(error.kind, error.message).toBe('invalid');
          return error.status === status.PERMISSION_DENIED ? 'denied' : error.message;
        }),
      );
      await expect(call(nobody, { name: 'any' })).rejects.toMatchObject({ status: status.UNAUTHENTICATED });
    },
  );
});

describe('HTTP', () => {
  test.for(routeNames)('%s', async (name) => {
    const rule = HTTP_RULES[name];
    const [method, pattern] = name.split(' ');
    const call = (headers, subject) => {
      const { query = '', body, ...params } = rule.request(subject);
      const path = pattern.replace(/:(\w+)/g, (_, param) => encodeURIComponent(params[param]));
      const init = {
        method,
        headers: { 'content-type': 'application/json', ...headers },
        body: body && JSON.stringify(body),
      };
      return fetch(`${weir.httpUrl}${path}${query}`, init);
    };
    await walk(name, rule, async (subject) => {
      const response = await call(basicHeader(login), subject);
      const answer = await response.text();
      expect(response.status, answer).toBeLessThan(500);
      return response.status === 403 && /may not/.test(answer) ? 'denied' : answer;
    });
    expect((await call({}, { name: 'any' })).status).toBe(401);
  });
});
