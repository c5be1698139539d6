/** Ways for a test to turn authentication on, and to be a given user. */
import { randomUUID } from 'node:crypto';
import { grpcApi } from './grpc.ts';
import { connectKafka, type KafkaWire } from './kafka-wire.ts';

export interface Login {
  username: string;
  password: string;
}

export const ADMIN: Login = { username: 'admin', password: 'the first secret of the tests' };
/** For `startBroker`. */
export const AUTH_FLAGS = { auth: true, adminPassword: ADMIN.password };
/** For `weir serve`. */
export const AUTH_ARGS = ['--auth', '--admin-password', ADMIN.password];

export async function addUser(grpcPort: number, username = `u-${randomUUID()}`, options = {}): Promise<Login> {
  const api = grpcApi(grpcPort, { ...ADMIN, ...options });
  const password = `secret-${randomUUID()}`;
  await api.setUserPassword({ name: username, password }).finally(api.close);
  return { username, password };
}

/** One round of a mechanism that has only one. Returns the answer to SaslAuthenticate. */
export async function sasl(wire: KafkaWire, mechanism: string, message: string) {
  const handshake = await wire.call('SaslHandshake', { mechanism });
  if (handshake.error !== 'NONE') return handshake;
  return wire.call('SaslAuthenticate', { authBytes: Buffer.from(message) });
}

/** By SASL PLAIN. */
export async function connectKafkaAs(bootstrap: string, { username, password }: Login): Promise<KafkaWire> {
  const wire = await connectKafka(bootstrap);
  const { error, errorMessage } = await sasl(wire, 'PLAIN', `\0${username}\0${password}`);
  if (error !== 'NONE') throw new Error(`${error}: ${errorMessage}`);
  return wire;
}

/** Headers for `fetch`. */
export function basicHeader({ username, password }: Login) {
  return { authorization: `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}` };
}
