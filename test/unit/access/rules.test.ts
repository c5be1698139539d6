import { expect, test } from 'vitest';
import { AclIndex } from '#broker/access/acl-index';
import { AUDIT_TOPIC, CLUSTER, OPERATIONS_OF, topicNamed } from '#broker/access/model';
import { World } from '../../simulation/world/world.ts';
import { batchOf } from '../queues/rig.ts';
import { ADMIN, ALICE, HOUR_MS, acl, auditOf, codeOf, enforced, fetchValues, grant, outcomeOf } from './rig.ts';

const DENIED = 'TOPIC_AUTHORIZATION_FAILED';
const CEILING = 'weir.retention.ceiling.ms';
const editsOf = (configs) =>
  Object.entries(configs).map(([name, value]) =>
    value === null ? { name, value, operation: 'delete' } : { name, value: String(value) },
  );
const configure = (broker, principal, name, configs, mode = 'edit') =>
  outcomeOf(broker.topics.configure(principal, [{ name, mode, edits: editsOf(configs) }]));
const configsOf = (broker, name) => broker.topics.list(ADMIN).find((topic) => topic.name === name)?.configs;

test('the index decides as a plain reading of every rule does', () => {
  const { random } = new World(7).runtime;
  const pick = (items) => items[Math.floor(random.fraction() * items.length)];
  const names = ['a', 'ab', 'abc', 'b'];
  const implied = { describe: ['read', 'write', 'delete', 'alter'], 'describe-configs': ['alter-configs'] };
  const verdicts = new Set();
  for (let round = 0; round < 300; round++) {
    const rules = Array.from({ length: 12 }, () => ({
      principal: pick([ALICE.name, 'User:bob', 'User:*']),
      host: pick(['*', ALICE.host, '10.0.0.2']),
      resourceType: pick(['topic', 'topic', 'group']),
      patternType: pick(['literal', 'prefixed']),
      resourceName: pick([...names, '*']),
      operation: pick(['all', ...OPERATIONS_OF.topic]),
      permission: pick(['allow', 'allow', 'deny']),
    }));
    const index = new AclIndex(rules);
    for (const name of names) {
      const meant = rules
        .filter((rule) => rule.resourceType === 'topic' && rule.principal !== 'User:bob' && rule.host !== '10.0.0.2')
        .filter((rule) =>
          rule.patternType === 'literal' ? [name, '*'].includes(rule.resourceName) : name.startsWith(rule.resourceName),
        );
      for (const operation of OPERATIONS_OF.topic) {
        const has = (permission, operations) =>
          meant.some((rule) => rule.permission === permission && operations.includes(rule.operation));
        const wanted = has('deny', ['all', operation])
          ? 'deny'
          : has('allow', ['all', operation, ...(implied[operation] ?? [])])
            ? 'allow'
            : undefined;
        if (index.verdict(ALICE, operation, topicNamed(name)) !== wanted)
          expect.fail(JSON.stringify({ name, operation, meant }));
        verdicts.add(wanted);
      }
    }
  }
  expect(verdicts.size).toBe(3);
});

test('a host matches however its address is spelled, and a bad rule is refused alone', () =>
  enforced(async ({ broker }) => {
    const outcomes = await grant(
      broker,
      acl('allow read topic six', { host: '0:0:0:0:0:0:0:1' }),
      acl('allow read topic four', { host: '10.0.0.1' }),
      acl('allow read topic x', { host: 'example.org' }),
      acl('allow read topic x', { principal: 'alice' }),
      acl('allow read topic x', { resourceName: 'x'.repeat(513) }),
      acl('allow alter cluster mine'),
    );
    expect(outcomes.map(codeOf)).toEqual(['ok', 'ok', ...Array(4).fill('INVALID_REQUEST')]);
    const may = (host, name) => broker.access.allows({ ...ALICE, host }, 'read', topicNamed(name));
    expect([may('::1', 'six'), may('::ffff:10.0.0.1', 'four'), may('::2', 'six'), may('10.0.0.2', 'four')]).toEqual([
      true,
      true,
      false,
      false,
    ]);
  }));

test("a name does not make a principal the broker's own", () =>
  enforced(async ({ broker }) => {
    expect(await outcomeOf(fetchValues(broker, { name: 'Broker:queues', host: '' }, 'jobs'))).toBe(DENIED);
  }));

test('each item of a request is judged on its own, and a denial does not tell whether the topic exists', () =>
  enforced(async ({ broker, nowMs }) => {
    await grant(broker, 'allow write topic j*', 'deny all topic jam');
    const writes = ['other', 'jobs', 'jam', 'jelly'].map((topic) => ({
      topic,
      partition: 0,
      batch: batchOf([topic], nowMs),
    }));
    const outcomes = await broker.topics.produce(ALICE, { writes, timeoutMs: 5000, answerWhen: 'safe' });
    expect(outcomes.map(codeOf)).toEqual([DENIED, 'ok', DENIED, 'UNKNOWN_TOPIC_OR_PARTITION']);
    expect(await outcomeOf(broker.topics.find(ALICE, ['jelly'], { missing: 'create' }))).toBe(DENIED);
    expect(broker.topics.list(ALICE).map(({ name }) => name)).toEqual(['jobs']);
    expect(broker.access.operationsOn(ALICE, topicNamed('jobs'))).toEqual(['write', 'describe']);
  }));

test('a fetch and a worker that are waiting get nothing once the right is gone', () =>
  enforced(async (queue) => {
    const { broker } = queue;
    await grant(broker, 'allow read topic jobs', 'allow read group work');
    const fetching = outcomeOf(fetchValues(broker, ALICE, 'jobs', { maxWaitMs: 20_000 }));
    const polling = outcomeOf(broker.queues.receive(ALICE, 'work', { maxRecords: 1 }));
    const session = await broker.queues.openWorker(ALICE, 'work');
    const working = outcomeOf(session.receive({ maxRecords: 1 }));
    await queue.sleep(100);
    await broker.access.rules.deleteAcls(ADMIN, [{ resourceType: 'topic' }]);
    expect(await working).toBe(DENIED);
    await queue.publish(['secret']);
    expect([await fetching, await polling]).toEqual([DENIED, DENIED]);
    expect(await broker.queues.receive(ADMIN, 'work', { maxRecords: 1 })).toMatchObject([{ attempt: 1 }]);
  }));

test('the creator owns a topic, may configure it but not read it, and alone hands it over', () =>
  enforced(async ({ broker }) => {
    const bob = { name: 'User:bob', host: '' };
    await grant(
      broker,
      'allow create cluster',
      'allow describe topic auto',
      acl('allow alter-configs topic *', { principal: bob.name }),
    );
    await broker.topics.create(ALICE, [{ name: 'mine' }]);
    await broker.topics.find(ALICE, ['auto'], { missing: 'create' });
    expect(['mine', 'auto'].map((name) => configsOf(broker, name)['weir.owner'])).toEqual([ALICE.name, ALICE.name]);
    expect(broker.access.operationsOn(ALICE, topicNamed('mine'))).toEqual([
      'describe',
      'describe-configs',
      'alter-configs',
    ]);
    expect(
      await outcomeOf(broker.topics.create(ALICE, [{ name: 'his', configs: editsOf({ 'weir.owner': bob.name }) }])),
    ).toBe(DENIED);
    expect(await configure(broker, bob, 'mine', { 'weir.owner': bob.name })).toBe(DENIED);
    expect(await configure(broker, ALICE, 'mine', { 'weir.owner': bob.name })).toBe('ok');
    expect(broker.access.operationsOn(ALICE, topicNamed('mine'))).toEqual([]);
  }));

test('no config gets around a retention ceiling, and dead letters inherit it', () =>
  enforced(async (queue) => {
    const { broker } = queue;
    await grant(broker, 'allow all topic jobs');
    expect(await configure(broker, ADMIN, 'jobs', { [CEILING]: HOUR_MS, 'retention.ms': HOUR_MS })).toBe('ok');
    const evasions = [
      { 'retention.ms': -1 },
      { 'retention.ms': null },
      { 'cleanup.policy': 'compact' },
      { 'weir.retention': 'acked' },
      { 'message.timestamp.after.max.ms': 9e9 },
    ];
    for (const configs of evasions) expect(await configure(broker, ALICE, 'jobs', configs)).toBe('INVALID_CONFIG');
    for (const ceiling of [null, -1, HOUR_MS + 1])
      expect(await configure(broker, ALICE, 'jobs', { [CEILING]: ceiling })).toBe(DENIED);
    expect(await configure(broker, ALICE, 'jobs', { 'retention.ms': 1000 }, 'replace')).toBe('ok');
    expect(configsOf(broker, 'jobs')).toEqual({
      'retention.ms': '1000',
      [CEILING]: `${HOUR_MS}`,
      'weir.owner': ADMIN.name,
    });
    await queue.sibling('later');
    expect(configsOf(broker, 'dlq.later')).toMatchObject({ 'retention.ms': `${HOUR_MS}`, [CEILING]: `${HOUR_MS}` });
    expect(await configure(broker, ADMIN, 'jobs', { [CEILING]: null, 'retention.ms': -1 })).toBe('ok');
  }));

test('dead letters cannot be aimed at a topic that the principal may not write', () =>
  enforced(async ({ broker }) => {
    await grant(broker, 'allow read topic jobs', 'allow all group *');
    const create = (name, deadLetterTopic) =>
      outcomeOf(broker.queues.create(ALICE, { name, topic: 'jobs', settings: { deadLetterTopic } }));
    expect([await create('a', undefined), await create('b', 'dlq.work'), await create('c', AUDIT_TOPIC)]).toEqual([
      'ok',
      DENIED,
      DENIED,
    ]);
    expect(await outcomeOf(broker.queues.update(ALICE, 'a', { deadLetterTopic: 'dlq.work' }))).toBe(DENIED);
    const edits = editsOf({ 'errors.deadletterqueue.topic.name': 'dlq.work' });
    expect(await outcomeOf(broker.groups.configs.configure(ALICE, [{ name: 'g', mode: 'edit', edits }]))).toBe(DENIED);
  }));

test("a share group's dead letters are aimed only by a reader of its topics", () =>
  enforced(async ({ broker }) => {
    await broker.shares.seek(ADMIN, 'g', [{ name: 'jobs', offsets: [{ partition: 0, offset: 0 }] }]);
    await grant(broker, 'allow alter-configs group g', 'allow all topic dlq.mine', 'allow write topic dlq.missing');
    const configure = (configs) =>
      outcomeOf(broker.groups.configs.configure(ALICE, [{ name: 'g', mode: 'edit', edits: editsOf(configs) }]));
    const aim = async () => [
      await configure({ 'errors.deadletterqueue.topic.name': 'dlq.mine' }),
      await configure({ 'errors.deadletterqueue.copy.record.enable': 'true' }),
    ];
    expect(await aim()).toEqual([DENIED, DENIED]);
    expect(await configure({ 'share.delivery.count.limit': '3' })).toBe('ok');
    await grant(broker, 'allow read topic jobs');
    expect(await aim()).toEqual(['ok', 'ok']);
    expect(await configure({ 'errors.deadletterqueue.topic.name': 'dlq.missing' })).toBe(DENIED);
  }));

test('a principal that may write no topic is told so when it asks for a producer id', () =>
  enforced(async ({ broker }) => {
    await expect(broker.topics.newProducerId(ALICE)).rejects.toMatchObject({
      code: 'CLUSTER_AUTHORIZATION_FAILED',
      message: 'User:alice may not write any topic',
    });
  }));

test('the audit topic has changes and a bounded number of denials, no key, and takes no writes', () =>
  enforced(async (queue) => {
    const { broker } = queue;
    await grant(broker, 'allow all topic *');
    await broker.queues.update(ADMIN, 'work', { filters: [{ header: null, test: 'equals', values: ['private-key'] }] });
    const edits = [{ $typeName: 'weir.v1.ConfigEntry', name: 'retention.ms', value: '-1' }];
    await broker.topics.configure(ADMIN, [{ name: 'jobs', mode: 'edit', edits }]);
    await broker.queues.purge(ADMIN, 'work');
    await broker.queues.redrive(ADMIN, 'work');
    await broker.erasures.start(ALICE, { topic: 'jobs', key: Buffer.from('private-key') });
    for (let count = 0; count < 1000; count++)
      broker.access.refusal(ALICE, 'read', { type: 'group', name: `g${count}` });
    const events = await auditOf(queue);
    expect([...new Set(events.map(({ action }) => action))]).toEqual([
      ...['topic.create', 'subscription.create', 'acl.create', 'subscription.update', 'topic.configure'],
      ...['subscription.purge', 'subscription.redrive', 'topic.erase', 'denied', 'denials.omitted'],
    ]);
    expect(events.filter(({ action }) => action === 'denied')).toHaveLength(20);
    expect(events.at(-1).details).toEqual({ count: 980 });
    expect(events.find(({ action }) => action === 'topic.erase')).toMatchObject({
      principal: ALICE.name,
      host: ALICE.host,
    });
    expect(JSON.stringify(events)).not.toMatch(/private-key|typeName/);
    expect(broker.access.operationsOn(ALICE, topicNamed(AUDIT_TOPIC))).toEqual([
      'read',
      'describe',
      'describe-configs',
    ]);
    expect(broker.access.allows(ADMIN, 'write', topicNamed(AUDIT_TOPIC))).toBe(false);
    expect(broker.access.operationsOn(ALICE, CLUSTER)).toEqual([]);
  }));
