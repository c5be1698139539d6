import type { Authentication } from '#broker/auth/authentication';
import type { Identity } from '#broker/auth/identity';
import type { ClientCertificate } from '#runtime/network';

/** One connection. It remembers the last credentials that it proved, so that later calls with them cost no check. */
export class Caller {
  private last: { authorization: string | undefined; identity: Identity } | undefined;

  constructor(
    private readonly host: string,
    private readonly certificate?: ClientCertificate,
  ) {}

  get hasLoggedIn(): boolean {
    return this.last !== undefined;
  }

  /** Who is calling. No other place decides that. */
  identify(authentication: Authentication, authorization: string | undefined): Identity | Promise<Identity> {
    const { last, host, certificate } = this;
    if (last && last.authorization === authorization && !last.identity.lapse()) return last.identity;
    const remember = (identity: Identity): Identity => (this.last = { authorization, identity }).identity;
    const identity = authentication.identify({ host, authorization, certificate });
    return identity instanceof Promise ? identity.then(remember) : remember(identity);
  }
}
