/** Connects each `weir migrate` command to both sides. */
import { withBroker } from '#cli/remote/call';
import { securityOf } from '#cli/remote/credentials';
import { refusal } from '#cli/settings/values';
import { AclCopier } from './acls.ts';
import type { CompanyOptions, SidesOptions, SourceOptions } from './command.ts';
import { type CutoverOptions, cutover } from './cutover.ts';
import { type SourceSettings, readSettings } from './kafka/properties.ts';
import { Source } from './kafka/source.ts';
import { plan } from './plan.ts';
import { type RollbackOptions, rollback } from './rollback.ts';
import { Registry, SchemaCopier } from './schemas.ts';
import { type Sides, say } from './sides.ts';
import { type StartOptions, start } from './start.ts';
import { Target } from './target.ts';
import { verify } from './verify.ts';

function basic(userInfo: string): string {
  return `Basic ${Buffer.from(userInfo).toString('base64')}`;
}

async function withSource(options: SourceOptions, work: (source: Source) => Promise<void>): Promise<void> {
  const source = new Source(readSettings(options));
  await work(source).finally(() => source.close());
}

function withSides(options: SidesOptions, work: (sides: Sides) => Promise<void>): Promise<void> {
  return withSource(options, (source) =>
    withBroker(options, ({ connection }) => work({ source, target: new Target(connection) })),
  );
}

function sourceRegistry(
  { registry }: SourceSettings,
  { sourceRegistry: url = registry.url }: SourceOptions,
): Registry | undefined {
  return url ? new Registry(url, () => registry.userInfo && basic(registry.userInfo)) : undefined;
}

/** Copies ACLs and schemas. */
function companyOf(sides: Sides, options: SidesOptions & CompanyOptions): (topics: string[]) => Promise<void> {
  const from = sourceRegistry(sides.source.settings, options);
  if (options.registry && !from)
    throw refusal('--registry needs --source-registry, or schema.registry.url in the properties');
  if (from && !options.registry) say("Schemas are not copied: give the URL of Weir's registry with --registry");
  const { username, password, token } = securityOf(options);
  const authorization = async (): Promise<string | undefined> =>
    username
      ? basic(`${username}:${password}`)
      : token && `Bearer ${typeof token === 'string' ? token : await token()}`;
  const schemas =
    from && options.registry ? new SchemaCopier(from, new Registry(options.registry, authorization)) : undefined;
  const acls = options.acls ? new AclCopier(sides) : undefined;
  return async (topics) => {
    await acls?.copy(topics);
    await schemas?.copy();
  };
}

export function runPlan(topics: string[], options: SourceOptions & { json?: boolean }): Promise<void> {
  return withSource(options, (source) => plan(source, sourceRegistry(source.settings, options), topics, options));
}

export function runStart(topics: string[], options: SidesOptions & CompanyOptions & StartOptions): Promise<void> {
  return withSides(options, (sides) => start(sides, topics, options, companyOf(sides, options)));
}

export function runVerify(topics: string[], options: SidesOptions): Promise<void> {
  return withSides(options, (sides) => verify(sides, topics, options));
}

export function runCutover(topics: string[], options: SidesOptions & CompanyOptions & CutoverOptions): Promise<void> {
  return withSides(options, (sides) => cutover(sides, topics, options, companyOf(sides, options)));
}

export function runRollback(topics: string[], options: SidesOptions & RollbackOptions): Promise<void> {
  return withSides(options, (sides) => rollback(sides, topics, options));
}
