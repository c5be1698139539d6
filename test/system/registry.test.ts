import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { ADMIN, AUTH_ARGS, addUser, basicHeader } from '../support/auth.ts';
import { newName } from '../support/client.ts';
import { grpcApi } from '../support/grpc.ts';
import { avroRecord as record, registryAt } from '../support/registry.ts';
import { startWeir } from '../support/weir.ts';

let weir, registry;
const refusal = (error_code, cause = '') => ({
  status: Number(String(error_code).slice(0, 3)),
  error_code,
  message: expect.stringContaining(cause),
});
const optional = (type) => ({ type, default: 0 });

beforeAll(async () => {
  weir = await startWeir({ args: AUTH_ARGS });
  registry = registryAt(weir.httpUrl, basicHeader(ADMIN));
  return () => weir.dispose();
});

test('a schema has one id in every subject, whatever its layout', async () => {
  const [subject, other] = [`${newName()}/é x`, newName()];
  const path = `/subjects/${encodeURIComponent(subject)}`;
  const schema = record({ a: 'int' }, 'Layout');
  const { id } = await registry.register(subject, schema);
  expect(await registry.register(subject, `\uFEFF${JSON.stringify(schema, null, 2)}\r\n`)).toEqual({ id });
  expect(await registry.register(other, schema)).toEqual({ id });
  const version = { subject, version: 1, id, schema: JSON.stringify(schema) };
  expect(await registry.get(`${path}/versions/latest`)).toEqual(version);
  expect(await registry.post(path, schema)).toEqual(version);
  const reordered = { name: schema.name, ...schema };
  expect(await registry.post(path, reordered)).toEqual(refusal(40403));
  expect(await registry.post(`${path}?normalize=true`, reordered)).toEqual(version);
  expect(await registry.get(`/schemas?subjectPrefix=${subject.slice(0, 10)}`)).toEqual([version]);
  expect(await registry.get(`/schemas/ids/${id}/schema`)).toEqual(schema);
  expect(await registry.get(`/schemas/ids/${id}/subjects`)).toEqual([subject, other].sort());
  expect(await registry.get(`${path}/versions/2`)).toEqual(refusal(40402));
  expect(await registry.get(`${path}/versions/0`)).toEqual(refusal(42202));
  expect(await registry.get('/subjects/absent/versions')).toEqual(refusal(40401));
  expect(await registry.get('/schemas/ids/999999')).toEqual(refusal(40403));
});

describe('compatibility', () => {
  const history = [record({ a: 'int' }), record({ a: optional('int'), b: optional('int') })];
  const candidates = {
    requiresB: record({ a: 'int', b: 'int' }),
    dropsA: record({ b: optional('int') }),
    widensA: record({ a: 'long' }),
    requiresC: record({ a: 'int', c: 'int' }),
  };

  test.each([
    ['NONE', ['requiresB', 'dropsA', 'widensA', 'requiresC']],
    ['BACKWARD', ['requiresB', 'dropsA', 'widensA']],
    ['BACKWARD_TRANSITIVE', ['dropsA', 'widensA']],
    ['FORWARD', ['requiresB', 'dropsA', 'requiresC']],
    ['FORWARD_TRANSITIVE', ['requiresB', 'requiresC']],
    ['FULL', ['requiresB', 'dropsA']],
    ['FULL_TRANSITIVE', []],
  ])('%s allows %j', async (compatibility, expected) => {
    const subject = newName();
    expect(await registry.put(`/config/${subject}`, { compatibility })).toEqual({ compatibility });
    for (const schema of history) expect(await registry.register(subject, schema)).toHaveProperty('id');
    const allowed = [];
    for (const [name, schema] of Object.entries(candidates)) {
      if ((await registry.post(`/compatibility/subjects/${subject}/versions`, schema)).is_compatible)
        allowed.push(name);
    }
    expect(allowed).toEqual(expected);
  });

  test('of schemas that clash and come at once, one wins and the rest get 409 with the cause', async () => {
    const subject = newName();
    const types = ['int', 'string', 'boolean'];
    const answers = await Promise.all(types.map((type) => registry.register(subject, record({ a: type }))));
    expect(answers.filter(({ id }) => !id)).toEqual(Array(2).fill(refusal(409, 'TYPE_MISMATCH: the field Order.a')));
    expect(await registry.get(`/subjects/${subject}/versions`)).toEqual([1]);
    expect(await registry.get(`/config/${subject}`)).toEqual(refusal(40408));
    expect(await registry.get(`/config/${subject}?defaultToGlobal=true`)).toEqual({ compatibilityLevel: 'BACKWARD' });
    expect(await registry.put('/config', { compatibility: 'SIDEWAYS' })).toEqual(refusal(42203));
  });
});

test('deletion is soft and then permanent, and waits for what refers to a version', async () => {
  const [part, whole] = [newName(), newName()];
  const schema = record({ part: 'Part' });
  const references = [{ name: 'Part', subject: part, version: 1 }];
  expect(await registry.register(whole, schema, { references })).toEqual(refusal(42201, 'does not exist'));
  await registry.register(part, record({}, 'Part'));
  const { id } = await registry.register(whole, schema, { references });
  expect(await registry.get(`/subjects/${part}/versions/1/referencedby`)).toEqual([id]);
  expect(await registry.delete(`/subjects/${part}`)).toEqual(refusal(42206));
  expect(await registry.delete(`/subjects/${whole}/versions/1?permanent=true`)).toEqual(refusal(40407));
  expect(await registry.delete(`/subjects/${whole}/versions/latest`)).toBe(1);
  expect(await registry.get('/subjects')).not.toContain(whole);
  expect(await registry.get(`/subjects/${whole}/versions?deleted=true`)).toEqual([1]);
  expect(await registry.get(`/schemas/ids/${id}`)).toEqual({ schema: JSON.stringify(schema), references });
  expect(await registry.register(whole, schema, { references })).toEqual({ id });
  expect(await registry.delete(`/subjects/${whole}`)).toEqual([2]);
  expect(await registry.delete(`/subjects/${part}`)).toEqual([1]);
  expect(await registry.delete(`/subjects/${part}?permanent=true`)).toEqual(refusal(42206));
  expect(await registry.delete(`/subjects/${whole}?permanent=true`)).toEqual([1, 2]);
  expect(await registry.get(`/schemas/ids/${id}`)).toEqual(refusal(40403));
});

test('an import keeps ids and versions, and later ids follow them, also after the disk is replaced', async () => {
  const subject = newName();
  const given = { id: 5000, version: 7 };
  expect(await registry.register(subject, '"int"', given)).toEqual(refusal(42205, 'not in import mode'));
  expect(await registry.put('/mode', { mode: 'IMPORT' })).toEqual(refusal(42205, 'force=true'));
  await registry.put(`/mode/${subject}`, { mode: 'IMPORT' });
  for (let again = 0; again < 2; again++)
    expect(await registry.register(subject, '"int"', given)).toEqual({ id: 5000 });
  expect(await registry.register(subject, '"bytes"', { id: 4000, version: 3 })).toEqual({ id: 4000 });
  expect(await registry.register(subject, '"null"', { id: 5000, version: 8 })).toEqual(refusal(42205, 'id 5000'));
  expect(await registry.register(subject, '"null"', { id: 4500, version: 7 })).toEqual(refusal(42205, 'Version 7'));
  await registry.put(`/mode/${subject}`, { mode: 'READONLY' });

  await weir.stop();
  for (const name of await readdir(weir.dataDir)) {
    if (name !== 'bucket') await rm(join(weir.dataDir, name), { recursive: true });
  }
  await weir.start();
  expect(await registry.register(subject, '"long"')).toEqual(refusal(42205, 'read-only'));
  expect(await registry.delete(`/mode/${subject}`)).toEqual({ mode: 'READONLY' });
  expect(await registry.register(subject, '"long"')).toEqual({ id: 5001 });
  expect(await registry.get(`/subjects/${subject}/versions`)).toEqual([3, 7, 8]);
});

test.each([
  ['AVRO', JSON.stringify({ type: 'int', doc: 'x'.repeat(2 ** 20) }), 42209, 'larger than 1 MiB'],
  ['AVRO', '['.repeat(100_000) + ']'.repeat(100_000), 42201, 'nested more than 200 deep'],
  ['JSON', '{"not":'.repeat(50_000) + '{}' + '}'.repeat(50_000), 42201, 'nested more than 200 deep'],
  ['PROTOBUF', 'message A{'.repeat(50_000) + '}'.repeat(50_000), 42201, 'depth'],
  ['JSON', '{"type":"text"}', 42201, '#/type must be'],
  ['XML', '<a/>', 42201, 'must be one of'],
])('a bad schema is refused with the cause (%#)', async (schemaType, text, code, cause) => {
  expect(await registry.register('bad', text, { schemaType })).toEqual(refusal(code, cause));
});

test("a subject goes by the rights on its topic, and any other by the cluster's", async () => {
  const [own, other] = [newName(), newName()];
  const login = await addUser(weir.ports.grpc);
  const api = grpcApi(weir.ports.grpc, ADMIN);
  const acl = { principal: `User:${login.username}`, resourceType: 'topic', resourceName: own, operation: 'write' };
  await api.createAcls({ acls: [acl] }).finally(api.close);
  const user = registryAt(weir.httpUrl, basicHeader(login));
  const hidden = await registry.register(`${other}-value`, record({}, 'Hidden'));

  const { id } = await user.register(`${own}-value`, record({}, 'Shown'));
  expect(await user.get(`/schemas/ids/${id}/subjects`)).toEqual([`${own}-value`]);
  expect(await user.get('/subjects')).toEqual([`${own}-value`]);
  expect(await user.get('/schemas')).toHaveLength(1);
  const references = [{ name: 'Hidden', subject: `${other}-value`, version: 1 }];
  const refused = await Promise.all([
    user.get(`/schemas/ids/${hidden.id}`),
    user.register(`${other}-value`, '"int"'),
    user.register(own, '"int"'),
    user.register(`${own}-key`, '"Hidden"', { references }),
    user.delete(`/subjects/${own}-value`),
    user.put(`/config/${own}-value`, { compatibility: 'NONE' }),
    user.put('/mode', { mode: 'READONLY' }),
  ]);
  expect(refused).toEqual(Array(7).fill(refusal(40301, 'may not')));
  expect(await registryAt(weir.httpUrl).get('/subjects')).toEqual(refusal(401));
});
