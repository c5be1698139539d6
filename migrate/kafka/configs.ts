/** The source's topic configs and sizes, and which configs carry over. */
import { TOPIC_CONFIGS } from '#broker/topics/config-table';
import { editConfigs } from '#broker/topics/topic-configs';
import { describeConfigsApi } from '#protocol/generated/describe-configs';
import { describeLogDirsApi } from '#protocol/generated/describe-log-dirs';
import { messageOf } from '#runtime/errors';
import { checkCode } from './connection.ts';
import { type Layout, type Source, nameOf } from './source.ts';

const TOPIC_RESOURCE = 2;
const SET_ON_TOPIC = 1;

export interface TopicConfigs {
  /** Those set on the topic, and those in which the source's defaults differ from Weir's. */
  carried: Record<string, string>;
  /** Those set on the topic that Weir has no use for, each with the reason. */
  dropped: string[];
  /** Every value in force. */
  all: Map<string, string>;
}

export function isCompacted({ all }: TopicConfigs): boolean {
  return all.get('cleanup.policy')?.includes('compact') ?? false;
}

export async function readConfigs(source: Source, topic: string): Promise<TopicConfigs> {
  const resources = [{ resourceType: TOPIC_RESOURCE, resourceName: topic, configurationKeys: null }];
  const [result] = (await source.callAny(describeConfigsApi, [1, 4], { resources })).results;
  checkCode(result!, `give the configs of ${topic}`);
  const configs: TopicConfigs = { carried: {}, dropped: [], all: new Map() };
  for (const { name, value, configSource } of result!.configs) {
    if (value === null) continue;
    configs.all.set(name, value);
    const spec = TOPIC_CONFIGS.get(name);
    const isIdle = !spec || spec.documentation.startsWith('No effect');
    if (configSource !== SET_ON_TOPIC && (isIdle || value === spec.defaultValue)) continue;
    try {
      if (isIdle) configs.dropped.push(`${name}=${value} (${spec?.documentation ?? 'Weir has no such config.'})`);
      else Object.assign(configs.carried, editConfigs({}, [{ name, value }]));
    } catch (error) {
      configs.dropped.push(`${name}=${value} (${messageOf(error)})`);
    }
  }
  return configs;
}

/** The bytes of each partition's largest replica, by `nameOf`. Tiered storage is not counted. */
export async function readSizes(source: Source, { brokers }: Layout): Promise<Map<string, number>> {
  const sizes = new Map<string, number>();
  for (const broker of brokers) {
    const answer = await source.call(broker, describeLogDirsApi, [0, 4], { topics: null });
    checkCode(answer, 'give the sizes of its logs');
    for (const { name: topic, partitions } of answer.results.flatMap(({ topics }) => topics)) {
      for (const { partitionIndex: partition, partitionSize } of partitions) {
        const name = nameOf({ topic, partition });
        sizes.set(name, Math.max(partitionSize, sizes.get(name) ?? 0));
      }
    }
  }
  return sizes;
}
