/** The users who log in with a password. One exists for as long as it has a credential. */
import type { ScramCredential, ScramMechanism, UserRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid, type WeirError } from '#runtime/errors';
import type { Access } from '../access/access.ts';
import { CLUSTER } from '../access/model.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { attempt, type Outcome, quoted } from '../topics/outcome.ts';
import { changeEverywhere } from './changes.ts';
import { type AuthSettings, faultOfName } from './identity.ts';
import * as limits from './limits.ts';
import type { HashQueue } from './login-limits.ts';
import { credentialOf, HASHES, hashPassword, isPasswordOf, type Salting, SCRAM_MECHANISMS } from './scram.ts';

const SALT_BYTES = 32;
/** The setting that holds the name and the hash of the administrator's secret that was last applied. */
const APPLIED_SECRET = 'auth.admin';

export interface UserDescription {
  name: string;
  credentials: { mechanism: ScramMechanism; iterations: number }[];
}

/** Kafka's form of a change, in which the client has done the hashing. */
export interface UserChange {
  name: string;
  set: (Salting & { saltedPassword: Buffer })[];
  remove: ScramMechanism[];
}

function unacceptable(message: string): WeirError {
  return invalid('UNACCEPTABLE_CREDENTIAL', message);
}

function unknown(name: string): WeirError {
  return invalid('RESOURCE_NOT_FOUND', `There is no user ${quoted(name)}`);
}

function checkName(name: string): void {
  const fault = faultOfName(name);
  if (fault) throw unacceptable(fault);
}

function checked({ saltedPassword, ...salting }: UserChange['set'][number]): ScramCredential {
  const { mechanism, iterations, salt } = salting;
  if (iterations < limits.MIN_ITERATIONS || iterations > limits.MAX_ITERATIONS) {
    throw unacceptable(`Iterations must be from ${limits.MIN_ITERATIONS} to ${limits.MAX_ITERATIONS}`);
  }
  if (salt.length === 0 || salt.length > limits.MAX_SALT_BYTES) {
    throw unacceptable(`A salt has 1 to ${limits.MAX_SALT_BYTES} bytes`);
  }
  if (saltedPassword.length !== HASHES[mechanism].sizeBytes) {
    throw unacceptable(`A salted password for ${mechanism} has ${HASHES[mechanism].sizeBytes} bytes`);
  }
  return credentialOf(salting, saltedPassword);
}

function descriptionOf({ id, credentials }: UserRow): UserDescription {
  return { name: id, credentials: credentials.map(({ mechanism, iterations }) => ({ mechanism, iterations })) };
}

/** Returns the way to draft users' credentials, which counts the users that one entry adds. */
function writerOf(draft: Draft, view: View): (name: string, credentials: ScramCredential[]) => void {
  let count = view.users.size;
  return (name, credentials) => {
    if (credentials.length === 0) return draft.delete('users', [name]);
    const before = view.users.get(name);
    if (!before && count++ >= limits.MAX_USERS) {
      throw invalid('POLICY_VIOLATION', `There may be at most ${limits.MAX_USERS} users`);
    }
    draft.put('users', { id: name, serial: before?.serial ?? draft.allocate('user', 1), credentials });
  };
}

function credentialsAfter(view: View, { name, set, remove }: UserChange): ScramCredential[] {
  checkName(name);
  const named = [...set.map(({ mechanism }) => mechanism), ...remove];
  if (new Set(named).size < named.length) throw invalid('DUPLICATE_RESOURCE', 'A credential is named twice');
  const before = view.users.get(name)?.credentials ?? [];
  const missing = remove.find((mechanism) => !before.some((each) => each.mechanism === mechanism));
  if (missing) throw invalid('RESOURCE_NOT_FOUND', `The user ${quoted(name)} has no credential for ${missing}`);
  return [...before.filter(({ mechanism }) => !named.includes(mechanism)), ...set.map(checked)];
}

export class Users {
  constructor(
    private readonly context: BrokerContext,
    private readonly access: Access,
    private readonly hashes: HashQueue,
  ) {}

  /** By name. */
  list(principal: Principal): UserDescription[] {
    this.access.require(principal, 'describe', CLUSTER);
    return Array.from(this.context.metadata.view.users.all(), descriptionOf).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  describe(principal: Principal, names: readonly string[]): Outcome<UserDescription>[] {
    this.access.require(principal, 'describe', CLUSTER);
    return names.map((name) => {
      const user = this.context.metadata.view.users.get(name);
      return user ? descriptionOf(user) : unknown(name);
    });
  }

  /** Makes the user if it is new. The password then serves every mechanism. */
  async setPassword(principal: Principal, name: string, password: string): Promise<void> {
    this.requireRight(principal, [name]);
    checkName(name);
    const credentials = await this.hash(principal.host, password);
    await changeEverywhere(this.context, (draft, view) => writerOf(draft, view)(name, credentials));
    this.audit(principal, 'user.set', name);
  }

  async delete(principal: Principal, name: string): Promise<void> {
    this.requireRight(principal, [name]);
    await changeEverywhere(this.context, (draft, view) => {
      if (!view.users.get(name)) throw unknown(name);
      draft.delete('users', [name]);
    });
    this.audit(principal, 'user.delete', name);
  }

  /** One metadata entry, in which each user succeeds or fails on its own. No two changes may name the same user. */
  async alter(principal: Principal, changes: readonly UserChange[]): Promise<Outcome<void>[]> {
    this.requireRight(
      principal,
      changes.map(({ name }) => name),
    );
    if (changes.length > limits.MAX_CHANGES) {
      throw invalid('POLICY_VIOLATION', `One request may change at most ${limits.MAX_CHANGES} users`);
    }
    const outcomes = await changeEverywhere(this.context, (draft, view) => {
      const write = writerOf(draft, view);
      return changes.map((change) => attempt(() => write(change.name, credentialsAfter(view, change))));
    });
    for (const { name } of changes.filter((_, index) => !outcomes[index])) {
      this.audit(principal, this.context.metadata.view.users.get(name) ? 'user.set' : 'user.delete', name);
    }
    return outcomes;
  }

  /**
   * Gives the administrator the password of the settings, unless that one has been applied before. So a restart undoes
   * no later change, and a new secret is the way back in.
   */
  async applyAdminSecret({ adminUser, adminPassword }: AuthSettings, signal: AbortSignal): Promise<void> {
    const { metadata, runtime } = this.context;
    if (adminPassword === undefined) {
      if (metadata.view.users.size === 0) runtime.log.warn({}, 'no user has a password yet; see --admin-password');
      return;
    }
    const applied = metadata.view.settings.get(APPLIED_SECRET)?.value;
    const last = applied === undefined ? undefined : (JSON.parse(applied) as ScramCredential & { name: string });
    if (last?.name === adminUser && (await isPasswordOf(last, adminPassword))) return;
    const credentials = await this.hash('', adminPassword);
    const decide = (draft: Draft, view: View): void => {
      // Another broker, started at the same time, came first.
      if (view.settings.get(APPLIED_SECRET)?.value !== applied) return;
      writerOf(draft, view)(adminUser, credentials);
      draft.put('settings', { id: APPLIED_SECRET, value: JSON.stringify({ name: adminUser, ...credentials[0] }) });
    };
    await metadata.change(decide, { signal });
  }

  /** Whoever could set an administrator's password would be one. */
  private requireRight(principal: Principal, names: readonly string[]): void {
    const { access } = this;
    access.require(principal, 'alter', CLUSTER);
    if (access.isAdministrator(principal)) return;
    if (names.some((name) => access.isAdministrator({ name: `User:${name}`, host: '' }))) {
      throw access.deny(principal, CLUSTER, "change an administrator's password");
    }
  }

  private audit(principal: Principal, action: 'user.set' | 'user.delete', name: string): void {
    this.access.audit(principal, { action, resource: { type: 'user', name } });
  }

  private hash(host: string, password: string): Promise<ScramCredential[]> {
    if (password === '' || Buffer.byteLength(password) > limits.MAX_PASSWORD_BYTES || password.includes('\0')) {
      throw unacceptable(`A password has 1 to ${limits.MAX_PASSWORD_BYTES} bytes, none of them zero`);
    }
    return this.hashes.run(host, async () => {
      const credentials = [];
      for (const mechanism of SCRAM_MECHANISMS) {
        const salt = this.context.runtime.random.bytes(SALT_BYTES);
        credentials.push(await hashPassword(password, { mechanism, iterations: limits.DEFAULT_ITERATIONS, salt }));
      }
      return credentials;
    });
  }
}
