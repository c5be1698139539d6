/** `weir acl` */
import type { Command } from 'commander';
import type { Acl, NewAcl, ReplayTarget } from '#client/index';
import { showing } from './remote/action.ts';
import { remoteCommand } from './remote/options.ts';
import { counted, table } from './remote/output.ts';
import { formatDuration, parseDuration } from './remote/values.ts';
import { refusal } from './settings/values.ts';

interface RuleOptions {
  topic?: string;
  group?: string;
  queue?: string;
  transactionalId?: string;
  cluster?: boolean;
  prefixed?: boolean;
  allow?: string[];
  deny?: string[];
  host?: string;
}

type ReplayOptions = Omit<ReplayTarget, 'principal'>;

const RESOURCE_FLAGS = '--topic, --group, --queue, --transactional-id or --cluster';

function principalOf(user: string): string {
  return user.startsWith('User:') ? user : `User:${user}`;
}

function resourcesOf(options: RuleOptions): Pick<Acl, 'resourceType' | 'resourceName' | 'patternType'>[] {
  const patternType = options.prefixed ? 'prefixed' : 'literal';
  const named = [
    ['topic', options.topic],
    ['group', options.group],
    ['group', options.queue],
    ['transactional-id', options.transactionalId],
  ] as const;
  const resources = named.flatMap(([resourceType, resourceName]) => {
    if (resourceName === '') throw refusal(`the ${resourceType} has an empty name; * means every one`);
    return resourceName === undefined ? [] : { resourceType, resourceName, patternType };
  });
  const cluster = { resourceType: 'cluster', resourceName: 'kafka-cluster', patternType: 'literal' };
  return options.cluster ? [...resources, cluster] : resources;
}

function grantsOf({ allow = [], deny = [] }: RuleOptions): Pick<Acl, 'permission' | 'operation'>[] {
  return [
    ...allow.map((operation) => ({ permission: 'allow', operation })),
    ...deny.map((operation) => ({ permission: 'deny', operation })),
  ];
}

function aclsOf(user: string, options: RuleOptions): NewAcl[] {
  const [resources, grants] = [resourcesOf(options), grantsOf(options)];
  if (resources.length === 0) throw refusal(`name a resource with ${RESOURCE_FLAGS}`);
  if (grants.length === 0) throw refusal('name operations with --allow or --deny, as in --allow read,describe');
  const who = { principal: principalOf(user), host: options.host };
  return resources.flatMap((resource) => grants.map((grant) => ({ ...who, ...resource, ...grant })));
}

/** What is not given matches anything. */
function filtersOf(user: string, options: RuleOptions): Partial<Acl>[] {
  const orAny = <Part>(parts: Part[]): Partial<Part>[] => (parts.length > 0 ? parts : [{}]);
  const who = { principal: principalOf(user), host: options.host };
  return orAny(resourcesOf(options)).flatMap((resource) =>
    orAny(grantsOf(options)).map((grant) => ({ ...who, ...resource, ...grant })),
  );
}

function aclTable(acls: readonly Acl[]): string[] {
  return table(
    ['PRINCIPAL', 'PERMISSION', 'OPERATION', 'TYPE', 'NAME', 'PATTERN', 'HOST'],
    acls.map((acl) => [
      acl.principal,
      acl.permission,
      acl.operation,
      acl.resourceType,
      acl.resourceName,
      acl.patternType,
      acl.host,
    ]),
  );
}

function parseOperations(text: string, earlier: string[] = []): string[] {
  const operations = text.split(',').map((each) => each.trim().toLowerCase());
  if (operations.includes('')) throw refusal('an operation is empty; give them as in read,describe');
  return [...earlier, ...operations];
}

function addRuleOptions(command: Command): Command {
  return command
    .option('--topic <name>', 'a topic, or * for all')
    .option('--group <id>', 'a consumer or share group')
    .option('--queue <name>', 'a subscription, which counts as a group')
    .option('--transactional-id <id>', 'a transactional id')
    .option('--cluster', 'the cluster itself')
    .option('--prefixed', 'every resource whose name starts so')
    .option(
      '--allow <operations>',
      'all, read, write, create, delete, alter, describe, describe-configs, alter-configs',
      parseOperations,
    )
    .option('--deny <operations>', 'the same; a denial beats whatever allows', parseOperations)
    .option('--host <address>', "the client's IP address");
}

function addReplayCommand(parent: Command): void {
  const replay = parent.command('replay').description('Limit how far back a user may read');
  const withTarget = (command: Command): Command =>
    command
      .requiredOption('--topic <name>', 'a topic, or * for all')
      .option('--prefixed', 'every topic whose name starts so');
  const targetOf = (user: string, { topic, prefixed }: ReplayOptions): ReplayTarget => ({
    principal: principalOf(user),
    topic,
    prefixed,
  });

  withTarget(
    remoteCommand(replay, 'set <user>', {
      description: 'Limit a user to young records',
      examples: ['weir acl replay set support --topic invoices --max-age 7d'],
    }),
  )
    .requiredOption('--max-age <time>', 'the age of the oldest record that it may read', parseDuration)
    .action(
      showing(
        async (weir, user, options: ReplayOptions & { maxAge: number }) => {
          const limit = { ...targetOf(user, options), maxAgeMs: options.maxAge };
          await weir.access.setReplayLimit(limit);
          return limit;
        },
        ({ principal, maxAgeMs }) => [`${principal} may read back ${formatDuration(maxAgeMs)}.`],
      ),
    );

  remoteCommand(replay, 'list', { description: 'List replay limits', examples: ['weir acl replay list'] }).action(
    showing(
      (weir) => weir.access.listReplayLimits(),
      (limits) =>
        table(
          ['PRINCIPAL', 'TOPIC', 'PATTERN', 'MAX AGE'],
          limits.map((each) => [
            each.principal,
            each.topic,
            each.prefixed ? 'prefixed' : 'literal',
            formatDuration(each.maxAgeMs),
          ]),
        ),
    ),
  );

  withTarget(
    remoteCommand(replay, 'remove <user>', {
      description: 'Remove a replay limit',
      examples: ['weir acl replay remove support --topic invoices'],
    }),
  ).action(
    showing(
      async (weir, user, options: ReplayOptions) => {
        const removed = targetOf(user, options);
        await weir.access.removeReplayLimit(removed);
        return { removed };
      },
      () => ['Removed the limit.'],
    ),
  );
}

export function addAclCommand(program: Command): void {
  const acl = program.command('acl').description('Say who may do what');

  addRuleOptions(
    remoteCommand(acl, 'add <user>', {
      description: 'Allow or deny operations to a user, or to * for everyone',
      examples: [
        'weir acl add billing --allow write --topic invoices',
        'weir acl add ledger --allow read --topic invoices --group ledger',
      ],
    }),
  ).action(
    showing(
      async (weir, user, options: RuleOptions) => {
        const added = aclsOf(user, options);
        await weir.access.addAcls(added);
        return { added };
      },
      ({ added }) => [`Added ${counted(added.length, 'ACL')}.`],
    ),
  );

  remoteCommand(acl, 'list [user]', {
    description: 'List ACLs',
    examples: ['weir acl list billing', 'weir acl list --topic invoices'],
  })
    .option('--topic <name>', 'only those that cover this topic')
    .action(
      showing((weir, user: string | undefined, { topic }: { topic?: string }) => {
        const resource =
          topic === undefined ? {} : { resourceType: 'topic', resourceName: topic, patternType: 'match' };
        return weir.access.listAcls({ principal: user && principalOf(user), ...resource });
      }, aclTable),
    );

  addRuleOptions(
    remoteCommand(acl, 'remove <user>', {
      description: "Remove a user's ACLs: those that the flags match, or without flags all",
      examples: ['weir acl remove billing --allow write --topic invoices', 'weir acl remove billing'],
    }),
  ).action(
    showing(
      (weir, user, options: RuleOptions) => weir.access.removeAcls(filtersOf(user, options)),
      (acls) => [`Removed ${counted(acls.length, 'ACL')}.`, ...(acls.length > 0 ? ['', ...aclTable(acls)] : [])],
    ),
  );

  addReplayCommand(acl);
}
