/** ACLs and replay limits as an operator and stock clients meet them. */
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { ADMIN, AUTH_ARGS, type Login, addUser, connectKafkaAs } from '../support/auth.ts';
import { newName, startProgram } from '../support/client.ts';
import { drillOf, expectPassed } from '../support/drills.ts';
import { EpochMember } from '../support/epoch-member.ts';
import { grpcApi } from '../support/grpc.ts';
import { createTopic, produceValues } from '../support/kafka-requests.ts';
import { startKafkaTools } from '../support/kafka-tools.ts';
import { describeWith } from '../support/programs-suite.ts';
import { ShareMember, shareGroup } from '../support/share-member.ts';
import { scratchFolder } from '../support/system.ts';
import { WEIR_COMMAND, startWeir } from '../support/weir.ts';

const HOUR_MS = 3_600_000;
const weir = await startWeir({ args: AUTH_ARGS });
const admin = grpcApi(weir.ports.grpc, ADMIN);
const adminWire = await connectKafkaAs(weir.bootstrap, ADMIN);
afterAll(async () => {
  admin.close();
  adminWire.close();
  await weir.dispose();
});

async function command(line: string) {
  const args = [WEIR_COMMAND, ...line.split(' '), '--server', `127.0.0.1:${weir.ports.grpc}`, '--user', ADMIN.username];
  const { code, stdout, stderr } = await startProgram(process.execPath, args, {
    env: { WEIR_PASSWORD: ADMIN.password },
  }).exited;
  return code === 0 ? stdout : stderr;
}

/** A topic whose records `old` and `young` share a batch, and a user that may read back an hour. */
async function limitedReader() {
  const [topic, login] = await Promise.all([createTopic(adminWire), addUser(weir.ports.grpc)]);
  await produceValues(adminWire, topic, ['old', 'young'], { timestamps: [Date.now() - 2 * HOUR_MS, Date.now()] });
  const principal = `User:${login.username}`;
  await admin.setReplayLimit({ limit: { principal, topic: topic.name, maxAgeMs: HOUR_MS } });
  return { topic, login, principal };
}

test('weir acl adds, lists and removes rules', async () => {
  expect(await command('acl add ann --allow read,describe --topic pay- --queue pay- --prefixed')).toBe(
    'Added 4 ACLs.\n',
  );
  expect(await command('acl add ann --allow write --group g')).toContain('The group operation "write" is not one of');
  expect(await command('acl remove ann --allow describe')).toContain('Removed 2 ACLs.');
  expect(await command('acl list ann --topic pay-eu')).toMatch(
    /HOST\nUser:ann +allow +read +topic +pay- +prefixed +\*\n$/,
  );
  await command('acl replay set ann --topic pay-eu --max-age 2h');
  expect(await command('acl replay list')).toMatch(/User:ann +pay-eu +literal +2h/);
  expect(await command('acl replay remove ann --topic pay-eu')).toBe('Removed the limit.\n');
});

test('a member hears only of topics that it may describe, and a share session ends with its right', async () => {
  const { topic, login, principal } = await limitedReader();
  const hidden = await createTopic(adminWire, { name: `${topic.name}-hidden` });
  const rights = [
    ['topic', topic.name],
    ['group', '*'],
  ];
  await admin.createAcls({
    acls: rights.map(([resourceType, resourceName]) => ({ principal, operation: 'read', resourceType, resourceName })),
  });
  const wire = await connectKafkaAs(weir.bootstrap, login);
  onTestFinished(() => wire.close());
  const member = await new EpochMember(wire, newName(), { subscribedTopicRegex: `${topic.name}.*` }).holding(1);
  expect([member.partitionsOf(topic), member.partitionsOf(hidden)]).toEqual([[0], []]);

  const sharer = await new ShareMember(wire, await shareGroup(adminWire), topic).holding(1);
  expect(await sharer.next()).toEqual(['young@1']);
  await admin.deleteAcls({ filters: [{ principal, resourceType: 'topic' }] });
  await produceValues(adminWire, topic, ['later']);
  expect(await sharer.fetch({ topics: [] })).toMatchObject({ error: 'TOPIC_AUTHORIZATION_FAILED', got: [] });
});

await describeWith(['java-clients'], "Apache Kafka's tools", () => {
  test('kafka-acls manages the rules that its own consumer then meets', async () => {
    const [tools, folder] = await Promise.all([startKafkaTools(weir.bootstrap), scratchFolder()]);
    onTestFinished(tools.close);
    const as = async ({ username, password }: Login, line: string) => {
      const file = join(folder, username);
      const jaas = `org.apache.kafka.common.security.plain.PlainLoginModule required username="${username}" password="${password}";`;
      await writeFile(file, `security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=${jaas}\n`);
      const [tool, ...args] = line.split(' ');
      return tools.run(tool, [...args, '--command-config', file]);
    };
    const { topic, login, principal } = await limitedReader();
    const rule = `--allow-principal ${principal} --consumer --topic ${topic.name} --group java`;
    await as(ADMIN, `acls --add ${rule}`);
    const listed = await as(ADMIN, `acls --list --topic ${topic.name} --resource-pattern-type match`);
    expect(listed).toContain(`(principal=${principal}, host=*, operation=READ, permissionType=ALLOW)`);
    await expect(as(login, 'acls --list')).rejects.toThrow('ClusterAuthorizationException');
    expect((await as(login, 'topics --list')).trim()).toBe(topic.name);
    const reading = `console-consumer --topic ${topic.name} --group java --from-beginning --max-messages 1`;
    expect(await as(login, reading)).toBe('young\n');
    await as(ADMIN, `acls --remove --force ${rule}`);
    expect((await admin.listAcls({ filter: { principal } })).acls).toEqual([]);
  });
});

await describeWith(['minio', 'etcd'], 'on a cluster', () => {
  test('the governance drill passes', async () => expectPassed(await drillOf('governance')));
});
