/**
 * Who one connection is.
 *
 * - Where a login is needed, nothing but ApiVersions and SASL is served before it.
 * - A client certificate is a login. SASL may follow it, and then names the user instead.
 * - SASL may be repeated on a live connection (KIP-368), but only for the same user.
 */
import { anonymousIdentity, type Authentication } from '#broker/auth/authentication';
import { type Identity, loginFailed, type Mechanism } from '#broker/auth/identity';
import type { Principal } from '#broker/principal';
import { attempt } from '#broker/topics/outcome';
import { invalid, messageOf, WeirError } from '#runtime/errors';
import type { Socket } from '#runtime/network';
import { type Conversation, converse } from './sasl.ts';

/** How a listener differs from the broker's rule. */
export interface LoginPolicy {
  /** `off`: its clients are anonymous, unless they show a certificate. */
  auth?: 'off';
  /** By default, all that the broker has. */
  mechanisms?: readonly Mechanism[];
}

export class Login {
  /** Empty where SASL is not spoken. */
  readonly mechanisms: readonly Mechanism[];
  /** Whether the connection may make requests. */
  isDone: boolean;
  /** After SaslHandshake version 0, SASL's messages come without Kafka's headers. */
  expectsBareMessage = false;
  /** Once set, the connection is closed after the answer that is under way. */
  failure: string | undefined;
  private identity: Identity;
  private hasUsedSasl = false;
  private conversation: Conversation | undefined;

  constructor(
    private readonly authentication: Authentication,
    { remote, certificate }: Socket,
    { auth, mechanisms }: LoginPolicy,
  ) {
    const isNeeded = authentication.isRequired && auth !== 'off';
    this.mechanisms = isNeeded ? authentication.mechanisms.filter((each) => mechanisms?.includes(each) ?? true) : [];
    const certified =
      authentication.isRequired && certificate && attempt(() => authentication.byCertificate(remote.host, certificate));
    const isCertified = certified && !(certified instanceof WeirError);
    this.identity = isCertified ? certified : anonymousIdentity(remote.host);
    this.isDone = !isNeeded || Boolean(isCertified);
  }

  get principal(): Principal {
    return this.identity.principal;
  }

  get expiresAtMs(): number {
    return this.identity.expiresAtMs;
  }

  lapse(): WeirError | undefined {
    return this.identity.lapse();
  }

  begin(name: string, framing: 'bare' | 'requests'): void {
    if (this.mechanisms.length === 0) throw invalid('ILLEGAL_SASL_STATE', 'this listener does not use SASL');
    if (this.conversation) throw this.fail(invalid('ILLEGAL_SASL_STATE', 'a SASL exchange is under way'));
    const mechanism = this.mechanisms.find((each) => each === name);
    if (!mechanism) {
      throw this.fail(invalid('UNSUPPORTED_SASL_MECHANISM', `the mechanisms here are ${this.mechanisms.join(', ')}`));
    }
    this.conversation = converse(this.authentication, this.principal.host, mechanism);
    this.expectsBareMessage = framing === 'bare';
  }

  async step(message: Buffer): Promise<Buffer> {
    if (this.mechanisms.length === 0) throw invalid('ILLEGAL_SASL_STATE', 'this listener does not use SASL');
    try {
      if (!this.conversation) throw invalid('ILLEGAL_SASL_STATE', 'SaslHandshake must come first');
      const { answer, identity } = await this.conversation(message.toString());
      if (identity) this.accept(identity);
      return Buffer.from(answer);
    } catch (error) {
      throw this.fail(error);
    }
  }

  private accept(identity: Identity): void {
    if (this.hasUsedSasl && identity.principal.name !== this.principal.name) {
      throw loginFailed('a connection cannot change its user');
    }
    this.identity = identity;
    this.isDone = this.hasUsedSasl = true;
    this.expectsBareMessage = false;
    this.conversation = undefined;
  }

  private fail(error: unknown): unknown {
    this.failure = `its login failed: ${messageOf(error)}`;
    return error;
  }
}
