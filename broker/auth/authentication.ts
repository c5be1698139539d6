/**
 * Turns passwords, tokens and certificates into identities, for every gateway.
 *
 * - All three name users in one name space: `User:<name>`.
 * - An unknown user and a wrong password get the same answer, after the same work.
 */
import { createHmac } from 'node:crypto';
import type { ScramCredential, ScramMechanism, UserRow } from '#metadata/rows';
import { kindOf, messageOf } from '#runtime/errors';
import type { ClientCertificate } from '#runtime/network';
import type { Access } from '../access/access.ts';
import { CLUSTER } from '../access/model.ts';
import type { BrokerContext } from '../context.ts';
import { anonymous } from '../principal.ts';
import { type AuthSettings, EXPIRED, faultOfName, type Identity, loginFailed } from './identity.ts';
import { type Mechanism, MECHANISMS } from './identity.ts';
import { DEFAULT_ITERATIONS } from './limits.ts';
import { Guesses, type HashQueue } from './login-limits.ts';
import { isPasswordOf, isSame, SCRAM_MECHANISMS, ScramExchange } from './scram.ts';

const WRONG = 'the user name or the password is wrong';
const DELETED = loginFailed('the user has been deleted');

/** What a gRPC call or an HTTP request shows. The header wins over the certificate. */
export interface Presented {
  host: string;
  authorization: string | undefined;
  certificate: ClientCertificate | undefined;
}

export interface ScramLogin {
  challenge: string;
  finish(clientFinal: string): { answer: string; identity: Identity };
}

export function anonymousIdentity(host: string): Identity {
  return { principal: anonymous(host), expiresAtMs: Infinity, lapse: () => undefined };
}

export class Authentication {
  readonly isRequired: boolean;
  readonly mechanisms: readonly Mechanism[];
  private readonly guesses: Guesses;
  /** Known to this process alone. */
  private key: Buffer | undefined;
  /** A keyed digest of the password that last proved right, which spares the hashing. A changed user is a new row. */
  private readonly proved = new WeakMap<UserRow, Buffer>();
  /** By digest: a client's first calls all come at once. */
  private readonly checking = new Map<string, Promise<boolean>>();
  private failures = 0;

  constructor(
    private readonly context: Pick<BrokerContext, 'runtime' | 'metadata'>,
    private readonly parts: { access: Access; hashes: HashQueue },
    private readonly settings: AuthSettings | undefined,
  ) {
    this.isRequired = settings !== undefined;
    this.mechanisms = MECHANISMS.filter((name) => name !== 'OAUTHBEARER' || settings?.verifyToken);
    this.guesses = new Guesses(context.runtime.clock);
    context.runtime.metrics.counter(
      { name: 'weir_login_failures_total', help: 'Wrong passwords and bad tokens, on all listeners.' },
      () => this.failures,
    );
  }

  /** Anonymous while authentication is off. */
  identify({ host, authorization, certificate }: Presented): Identity | Promise<Identity> {
    if (!this.isRequired) return anonymousIdentity(host);
    if (authorization === undefined) {
      if (certificate) return this.byCertificate(host, certificate);
      throw loginFailed('this broker needs a user and a password, a token or a client certificate');
    }
    const [, scheme = '', value = ''] = /^(\w+) +(\S+) *$/.exec(authorization) ?? [];
    if (scheme.toLowerCase() === 'bearer') return this.byToken(host, value);
    const pair = Buffer.from(value, 'base64').toString();
    const colon = pair.indexOf(':');
    if (scheme.toLowerCase() !== 'basic' || colon < 0) throw loginFailed('authorization must be Basic or Bearer');
    return this.byPassword(host, { name: pair.slice(0, colon), password: pair.slice(colon + 1) });
  }

  async byPassword(host: string, { name, password }: { name: string; password: string }): Promise<Identity> {
    const user = this.context.metadata.view.users.get(name);
    const digest = this.digestOf(JSON.stringify([user?.credentials[0]?.salt, name, password]));
    const id = digest.toString('base64');
    let check = this.checking.get(id);
    if (!check) {
      check = this.check(host, { name, password, digest }).finally(() => this.checking.delete(id));
      this.checking.set(id, check);
    }
    if (!(await check) || !user) throw this.wrong(host, user);
    return this.identityOfUser(host, user);
  }

  startScram(host: string, mechanism: ScramMechanism, clientFirst: string): ScramLogin {
    const { runtime, metadata } = this.context;
    const nonce = runtime.random.bytes(24).toString('base64url');
    const exchange = new ScramExchange(clientFirst, nonce, (name) => this.credentialOf(name, mechanism));
    return {
      challenge: exchange.challenge,
      finish: (clientFinal) => {
        const forgive = this.guesses.count(host, exchange.userName);
        const answer = exchange.finish(clientFinal);
        const user = metadata.view.users.get(exchange.userName);
        const isCurrent = user?.credentials.some(({ storedKey }) => storedKey === exchange.credential.storedKey);
        if (answer === undefined || !user || !isCurrent) throw this.wrong(host, user);
        forgive();
        return { answer, identity: this.identityOfUser(host, user) };
      },
    };
  }

  async byToken(host: string, token: string): Promise<Identity> {
    try {
      if (!this.settings?.verifyToken) throw loginFailed('this broker takes no tokens; it has no --oauth-jwks');
      return this.expiring(host, await this.settings.verifyToken(token));
    } catch (error) {
      if (kindOf(error) === 'invalid') this.noteFailure(host, { cause: messageOf(error) });
      throw error;
    }
  }

  byCertificate(host: string, certificate: ClientCertificate): Identity {
    return this.expiring(host, certificate);
  }

  private async check(host: string, given: { name: string; password: string; digest: Buffer }): Promise<boolean> {
    const forgive = this.guesses.count(host, given.name);
    const user = this.context.metadata.view.users.get(given.name);
    const known = user && this.proved.get(user);
    if (!known || !isSame(known, given.digest)) {
      const credentials = SCRAM_MECHANISMS.map((mechanism) => this.credentialOf(given.name, mechanism));
      const isRight = await this.parts.hashes.run(host, async () => {
        for (const credential of credentials) if (await isPasswordOf(credential, given.password)) return true;
        return false;
      });
      if (!isRight || !user) return false;
      this.proved.set(user, given.digest);
    }
    forgive();
    return true;
  }

  /** Without a real one, a credential that looks the same each time and that no password fits. */
  private credentialOf(name: string, mechanism: ScramMechanism): ScramCredential {
    const real = this.context.metadata.view.users.get(name)?.credentials.find((each) => each.mechanism === mechanism);
    const salt = this.digestOf(`${mechanism} ${name}`).toString('base64');
    return real ?? { mechanism, iterations: DEFAULT_ITERATIONS, salt, storedKey: '', serverKey: '' };
  }

  private digestOf(text: string): Buffer {
    this.key ??= this.context.runtime.random.bytes(32);
    return createHmac('sha256', this.key).update(text).digest();
  }

  /** A name that is no user's is not recorded, since it may be a password in the wrong field. */
  private wrong(host: string, user: UserRow | undefined): Error {
    this.noteFailure(host, user ? { cause: 'wrong password', user: user.id } : { cause: 'unknown user' });
    return loginFailed(WRONG);
  }

  private noteFailure(host: string, details: Record<string, string>): void {
    this.failures++;
    this.parts.access.auditDenial(anonymous(host), { action: 'login.failed', resource: CLUSTER, details });
  }

  private identityOfUser(host: string, { id, serial }: UserRow): Identity {
    const { metadata } = this.context;
    const lapse: Identity['lapse'] = () => (metadata.view.users.get(id)?.serial === serial ? undefined : DELETED);
    if (lapse()) throw DELETED;
    return { principal: { name: `User:${id}`, host }, expiresAtMs: Infinity, lapse };
  }

  private expiring(host: string, { name, expiresAtMs }: { name: string; expiresAtMs: number }): Identity {
    const { clock } = this.context.runtime;
    const fault = faultOfName(name) ?? (clock.nowMs() < expiresAtMs ? undefined : EXPIRED.message);
    if (fault) throw loginFailed(fault);
    return {
      principal: { name: `User:${name}`, host },
      expiresAtMs,
      lapse: () => (clock.nowMs() < expiresAtMs ? undefined : EXPIRED),
    };
  }
}
