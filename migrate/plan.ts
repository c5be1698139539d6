/** `weir migrate plan`: what there is on Kafka, and what will not carry over. It only reads. */
import { counted, printResult, table } from '#cli/remote/output';
import { describeClientQuotasApi } from '#protocol/generated/describe-client-quotas';
import { kindOf, messageOf } from '#runtime/errors';
import { type Acl, aclInWords, carriesOver, readAcls } from './acls.ts';
import { readConfigs, readSizes } from './kafka/configs.ts';
import { readGroups } from './kafka/groups.ts';
import { type Source, nameOf } from './kafka/source.ts';
import { MAX_BATCH_BYTES } from './copier.ts';
import type { Registry } from './schemas.ts';
import { selectFromSource } from './selection.ts';
import { megabytes, patiently, sum } from './sides.ts';

export interface Plan {
  clusterId: string;
  brokers: number;
  topics: {
    topic: string;
    partitions: number;
    offsets: number;
    sizeBytes: number | null;
    configs: Record<string, string>;
  }[];
  groups: { group: string; type: string; members: number | null; topics: string[] }[];
  acls: Acl[];
  /** Null without a registry. */
  subjects: number | null;
  notCarried: string[];
}

async function survey(source: Source, registry: Registry | undefined, patterns: string[]): Promise<Plan> {
  const notCarried: string[] = [];
  /** A client with few rights still gets the rest of the plan. */
  const orNote = <T>(what: string, read: () => Promise<T>): Promise<T | undefined> =>
    patiently(read).catch((error: unknown) => {
      if (kindOf(error) === 'bug') throw error;
      return void notCarried.push(`${what} could not be read: ${messageOf(error)}`);
    });
  const layout = await source.layout();
  const names =
    patterns.length === 0 && layout.topics.size === 0
      ? []
      : selectFromSource(patterns.length > 0 ? patterns : ['*'], layout);
  const sizes = await orNote('Sizes', () => readSizes(source, layout));
  const topics: Plan['topics'] = [];
  for (const topic of names) {
    const { partitions } = layout.topics.get(topic)!;
    const offsets = sum(await source.offsets(partitions, 'end')) - sum(await source.offsets(partitions, 'start'));
    const configs = await orNote(`The configs of ${topic}`, () => readConfigs(source, topic));
    const sizeBytes = sizes ? sum(partitions.map((partition) => sizes.get(nameOf(partition)) ?? 0)) : null;
    topics.push({ topic, partitions: partitions.length, offsets, sizeBytes, configs: configs?.carried ?? {} });
    for (const config of configs?.dropped ?? []) notCarried.push(`${topic}: ${config}`);
    if (Number(configs?.all.get('max.message.bytes')) > MAX_BATCH_BYTES) {
      notCarried.push(
        `${topic}: a batch of over ${MAX_BATCH_BYTES} bytes, which its max.message.bytes allows, would stop the copy`,
      );
    }
  }
  const groups = ((await orNote('Groups', () => readGroups(source))) ?? []).flatMap((group) => {
    const read = names.filter((topic) => group.topics.has(topic));
    if (group.type === 'share') notCarried.push(`The share group ${group.id}: its acknowledgements stay on Kafka`);
    return read.length === 0
      ? []
      : { group: group.id, type: group.type, members: group.memberCount ?? null, topics: read };
  });
  const acls = (await orNote('ACLs', () => readAcls(source, names))) ?? [];
  for (const acl of acls) if (!carriesOver(acl)) notCarried.push(`An ACL that names no user: ${aclInWords(acl)}`);
  const quotas = await source.callAny(describeClientQuotasApi, [0, 1], { components: [] }).catch(() => undefined);
  if (quotas?.entries?.length)
    notCarried.push(`${counted(quotas.entries.length, 'client quota')}: set them again on Weir`);
  if (source.settings.login || acls.length > 0)
    notCarried.push('Users and their passwords, which Kafka does not give out');
  const subjects = registry && (await orNote('Schemas', () => registry.subjects()));
  const { clusterId, brokers } = layout;
  return {
    clusterId,
    brokers: brokers.length,
    topics,
    groups,
    acls: acls.filter(carriesOver),
    subjects: subjects?.length ?? null,
    notCarried,
  };
}

function linesOf({ clusterId, brokers, topics, groups, acls, subjects, notCarried }: Plan): string[] {
  const section = (title: string, lines: string[]): string[] =>
    lines.length === 0 ? [] : ['', title, ...lines.map((line) => `  ${line}`)];
  const topicRows = topics.map(({ topic, partitions, offsets, sizeBytes, configs }) => [
    ...[topic, partitions, offsets, sizeBytes === null ? null : megabytes(sizeBytes)],
    Object.entries(configs)
      .map(([name, value]) => `${name}=${value}`)
      .join(' ') || null,
  ]);
  const groupRows = groups.map(({ group, type, members, topics: read }) => [group, type, members, read.join(' ')]);
  const totals = [counted(topics.length, 'topic'), counted(groups.length, 'group'), counted(acls.length, 'ACL')];
  if (subjects !== null) totals.push(counted(subjects, 'subject'));
  return [
    `Kafka cluster ${clusterId}, with ${counted(brokers, 'broker')}: ${totals.join(', ')}`,
    '',
    ...table(['TOPIC', 'PARTITIONS', 'OFFSETS', 'SIZE', 'CONFIGS'], topicRows),
    ...(groups.length === 0 ? [] : ['', ...table(['GROUP', 'TYPE', 'MEMBERS', 'TOPICS'], groupRows)]),
    ...section('ACLs:', acls.map(aclInWords)),
    ...section('Will not carry over:', notCarried),
  ];
}

export async function plan(
  source: Source,
  registry: Registry | undefined,
  patterns: string[],
  options: { json?: boolean },
): Promise<void> {
  printResult(options, await survey(source, registry, patterns), linesOf);
}
