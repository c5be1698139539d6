/** SASL's unusual paths, and the life of a user, on a broker in this process. */
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { GUESS_BURST } from '#broker/auth/limits';
import { Guesses } from '#broker/auth/login-limits';
import { hashPassword, ScramExchange } from '#broker/auth/scram';
import { startBroker } from '#cli/start-broker';
import { formatAddress } from '#runtime/network';
import { addUser, ADMIN, AUTH_FLAGS, connectKafkaAs, sasl } from '../../support/auth.ts';
import { failureOf, grpcApi } from '../../support/grpc.ts';
import { connectKafka } from '../../support/kafka-wire.ts';

const dataDir = mkdtempSync(join(tmpdir(), 'weir-logins-'));
const kafkaListeners = 'open=0?auth=off,scram=0?sasl=SCRAM-SHA-256+scram-sha-512';
const start = (flags = {}) =>
  startBroker({ dataDir, kafka: 0, grpc: 0, http: 0, kafkaListeners, logLevel: 'silent', ...AUTH_FLAGS, ...flags });
let broker = await start();
afterAll(() => broker.abort().then(() => rmSync(dataDir, { recursive: true })));

const closing = (resource) => (onTestFinished(() => resource.close()), resource);
const apiAs = (login) => closing(grpcApi(broker.listeners.grpc.port, login));
const newUser = () => addUser(broker.listeners.grpc.port);
const newWire = async (address = broker.bootstrap) => closing(await connectKafka(address));
const plain = ({ username, password }, actingAs = '') => `${actingAs}\0${username}\0${password}`;
const listsBrokers = async (wire) => (await wire.call('Metadata', { topics: [] })).brokers.length === 1;

test("SCRAM follows RFC 7677's example, and takes a proof only with its own nonce", async () => {
  const salt = Buffer.from('W22ZaJ0SNY7soEsUEjb6gQ==', 'base64');
  const credential = await hashPassword('pencil', { mechanism: 'SCRAM-SHA-256', iterations: 4096, salt });
  const begin = (nonce) => new ScramExchange('n,,n=user,r=rOprNGfwEbeRWgbNEkqO', nonce, () => credential);
  const nonce = '%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0';
  const last = `c=biws,r=rOprNGfwEbeRWgbNEkqO${nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=`;
  expect(begin(nonce).finish(last)).toBe('v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=');
  expect(begin(nonce).finish(last.replace('p=d', 'p=e'))).toBeUndefined();
  expect(() => begin('another').finish(last)).toThrow('not the last message');
});

test('a request before the login, or in the middle of it, closes the connection', async () => {
  await expect(listsBrokers(await newWire())).rejects.toThrow('closed');
  const wire = await newWire();
  await wire.call('SaslHandshake', { mechanism: 'PLAIN' });
  await expect(listsBrokers(wire)).rejects.toThrow('closed');
});

test.each([
  ['GSSAPI', '', 'UNSUPPORTED_SASL_MECHANISM'],
  ['OAUTHBEARER', '', 'UNSUPPORTED_SASL_MECHANISM'],
  ['PLAIN', 'admin', 'SASL_AUTHENTICATION_FAILED'],
  ['PLAIN', '\0admin\0a mistake', 'SASL_AUTHENTICATION_FAILED'],
  ['PLAIN', '\0nobody\0a mistake', 'SASL_AUTHENTICATION_FAILED'],
  ['PLAIN', plain(ADMIN, 'another'), 'SASL_AUTHENTICATION_FAILED'],
  ['SCRAM-SHA-256', 'p=tls-unique,,n=admin,r=abc', 'SASL_AUTHENTICATION_FAILED'],
])('%s with %j is answered with %s, and nothing after it is served', async (mechanism, message, error) => {
  const wire = await newWire();
  const handshake = wire.call('SaslHandshake', { mechanism });
  const step = wire.call('SaslAuthenticate', { authBytes: Buffer.from(message) }).catch(() => handshake);
  await expect(listsBrokers(wire)).rejects.toThrow('closed');
  expect((await step).error).toBe(error);
});

test('SCRAM challenges an unknown user as it does a known one', async () => {
  const challenge = async (name) =>
    String((await sasl(await newWire(), 'SCRAM-SHA-512', `n,,n=${name},r=a`)).authBytes);
  const [known, unknown, again] = await Promise.all(['admin', 'nobody', 'nobody'].map(challenge));
  expect([unknown.length, unknown.split(',')[2]]).toEqual([known.length, known.split(',')[2]]);
  expect(again.split(',')[1]).toBe(unknown.split(',')[1]);
});

test('after SaslHandshake version 0 the messages are bare, however short', async () => {
  await apiAs(ADMIN).setUserPassword({ name: 'a', password: 'b' });
  const wire = await newWire();
  await wire.call('SaslHandshake', { mechanism: 'PLAIN' }, 0);
  const [receive] = wire.socket.listeners('data');
  wire.socket.off('data', receive).write(Buffer.from('\0\0\0\x04\0a\0b'));
  expect(await once(wire.socket, 'data')).toEqual([Buffer.alloc(4)]);
  wire.socket.on('data', receive);
  expect(await listsBrokers(wire)).toBe(true);
});

test('a live connection may log in again, but not as another user', async () => {
  const [user, wire] = [await newUser(), await newWire()];
  for (let count = 0; count < 2; count++) expect((await sasl(wire, 'PLAIN', plain(user))).error).toBe('NONE');
  expect(await listsBrokers(wire)).toBe(true);
  expect((await sasl(wire, 'PLAIN', plain(ADMIN))).error).toBe('SASL_AUTHENTICATION_FAILED');
  await wire.closed;
});

test('each listener has its own mechanisms, or none', async () => {
  const [open, scram] = broker.listeners.kafkaListeners.map(({ address }) => formatAddress(address));
  const anonymous = await newWire(open);
  expect(await listsBrokers(anonymous)).toBe(true);
  expect((await anonymous.call('DescribeUserScramCredentials', {})).error).toBe('CLUSTER_AUTHORIZATION_FAILED');
  expect(await sasl(await newWire(scram), 'PLAIN', plain(ADMIN))).toMatchObject({
    error: 'UNSUPPORTED_SASL_MECHANISM',
    mechanisms: ['SCRAM-SHA-256', 'SCRAM-SHA-512'],
  });
});

test("a new user of a deleted one's name does not inherit its connections", async () => {
  const [user, admin] = [await newUser(), apiAs(ADMIN)];
  const [wire, api] = [await connectKafkaAs(broker.bootstrap, user), apiAs(user)];
  await Promise.all(Array.from({ length: 2 * GUESS_BURST }, () => api.whoAmI()));
  await admin.deleteUser({ name: user.username });
  await admin.setUserPassword({ name: user.username, password: 'another' });
  expect((await failureOf(api.whoAmI())).status).toBe('UNAUTHENTICATED');
  await wire.closed;
});

test("the right to manage users does not reach an administrator's password", async () => {
  const user = await newUser();
  const acl = { principal: `User:${user.username}`, resourceType: 'cluster', resourceName: 'kafka-cluster' };
  await apiAs(ADMIN).createAcls({ acls: [{ ...acl, operation: 'alter' }] });
  await apiAs(user).setUserPassword({ name: 'colleague', password: 'fine' });
  const attempt = apiAs(user).setUserPassword({ name: 'admin', password: 'mine' });
  expect((await failureOf(attempt)).status).toBe('PERMISSION_DENIED');
});

test('wrong passwords are slowed for their user and address alone', () => {
  let nowMs = 0;
  const guesses = new Guesses({ monotonicMs: () => nowMs });
  for (let count = 0; count < 1000; count++) guesses.count('here', 'alice')();
  for (let count = 0; count < GUESS_BURST; count++) guesses.count('here', 'alice');
  expect(() => guesses.count('here', 'alice')).toThrow('too many wrong passwords');
  guesses.count('there', 'alice');
  guesses.count('here', 'bob');
  nowMs += 1000;
  guesses.count('here', 'alice');
});

test("a restart keeps the administrator's changed password, and a new secret replaces it", async () => {
  const restart = async (flags) => broker.abort().then(async () => (broker = await start(flags)));
  const works = (password) =>
    apiAs({ ...ADMIN, password })
      .whoAmI()
      .then(Boolean, () => false);
  await apiAs(ADMIN).setUserPassword({ name: 'admin', password: 'changed' });
  await restart({});
  expect([await works(ADMIN.password), await works('changed')]).toEqual([false, true]);
  await restart({ adminPassword: 'from a file\n' });
  expect([await works('changed'), await works('from a file')]).toEqual([false, true]);
});
