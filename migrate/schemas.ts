/** Brings a registry's schemas to Weir's with their ids and versions, through Confluent's API and its IMPORT mode. */
import { refusal } from '#cli/settings/values';
import { messageOf, retriable } from '#runtime/errors';

const TIMEOUT_MS = 20_000;
const NOT_FOUND = 404;

interface Version {
  id: number;
  schema: string;
  schemaType?: string;
  references?: { name: string; subject: string; version: number }[];
}

export class Registry {
  private readonly url: string;

  constructor(
    url: string,
    private readonly authorization: () => Promise<string | undefined> | string | undefined,
  ) {
    const parsed = URL.canParse(url) ? new URL(url) : undefined;
    if (!parsed?.protocol.startsWith('http') || parsed.username) {
      throw refusal(
        "a registry's address must be an http or https URL without a user; that goes in basic.auth.user.info",
      );
    }
    this.url = url.replace(/\/+$/, '');
  }

  /** Undefined if there is no such thing to get or delete. */
  async ask<Answer>(method: string, path: string, body?: object): Promise<Answer | undefined> {
    const authorization = await this.authorization();
    const response = await fetch(this.url + path, {
      method,
      headers: { 'content-type': 'application/vnd.schemaregistry.v1+json', ...(authorization && { authorization }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).catch((error: Error) => {
      throw retriable(
        'NETWORK_EXCEPTION',
        `cannot reach the registry at ${this.url}: ${messageOf(error.cause ?? error)}`,
      );
    });
    const answer = (await response.json().catch(() => undefined)) as (Answer & { message?: string }) | undefined;
    if (response.ok && answer !== undefined) return answer;
    if (response.status === NOT_FOUND && !body && !path.startsWith('/subjects?')) return undefined;
    const problem = `the registry at ${this.url} answered ${method} ${path} with ${response.status}: ${answer?.message ?? 'no JSON'}`;
    throw response.status >= 500 ? retriable('NETWORK_EXCEPTION', problem) : refusal(problem);
  }

  /** Soft-deleted ones too, since old records still name their ids. */
  async subjects(): Promise<string[]> {
    const subjects = await this.ask<string[]>('GET', '/subjects?deleted=true');
    if (!Array.isArray(subjects)) throw refusal(`${this.url} is not a schema registry`);
    return subjects;
  }
}

export class SchemaCopier {
  private readonly seen = new Set<string>();

  constructor(
    private readonly from: Registry,
    private readonly to: Registry,
  ) {}

  /** Adds what Weir lacks. It never changes a version that Weir has. */
  async copy(): Promise<void> {
    if ((await this.to.subjects()).length === 0) await this.copyLevel('/config');
    for (const subject of await this.from.subjects()) {
      const path = `/subjects/${encodeURIComponent(subject)}/versions`;
      for (const version of (await this.from.ask<number[]>('GET', `${path}?deleted=true`)) ?? []) {
        await this.copyVersion(subject, version, []);
      }
    }
  }

  private async copyLevel(path: string): Promise<void> {
    const config = await this.from.ask<{ compatibilityLevel?: string }>('GET', path);
    if (config?.compatibilityLevel) await this.to.ask('PUT', path, { compatibility: config.compatibilityLevel });
  }

  private async copyVersion(subject: string, version: number, referrers: readonly string[]): Promise<void> {
    const { from, to } = this;
    const name = encodeURIComponent(subject);
    const path = `/subjects/${name}/versions/${version}`;
    if (this.seen.has(path) || referrers.includes(path)) return;
    const theirs = await from.ask<Version>('GET', `${path}?deleted=true`);
    if (!theirs) return;
    const { id, schema, schemaType, references } = theirs;
    const ours = await to.ask<Version>('GET', `${path}?deleted=true`);
    if (ours && ours.id !== id)
      throw refusal(`version ${version} of ${subject} has the id ${ours.id} on Weir, and ${id} at the source`);
    if (!ours) {
      for (const each of references ?? []) await this.copyVersion(each.subject, each.version, [...referrers, path]);
      await this.copyLevel(`/config/${name}`);
      await to.ask('PUT', `/mode/${name}?force=true`, { mode: 'IMPORT' });
      await to.ask('POST', `/subjects/${name}/versions`, { schema, schemaType, references, id, version });
      if (!(await from.ask('GET', path))) await to.ask('DELETE', path);
    }
    // Also after a run that was killed in between.
    if ((await to.ask<{ mode: string }>('GET', `/mode/${name}`))?.mode === 'IMPORT')
      await to.ask('DELETE', `/mode/${name}`);
    this.seen.add(path);
  }
}
