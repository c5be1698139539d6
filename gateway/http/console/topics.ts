import { topicNamed } from '#broker/access/model';
import type { Broker } from '#broker/create-broker';
import { checkPartitions } from '#broker/routing/partitions';
import type { Position } from '#broker/queues/types';
import type { TopicRow } from '#metadata/rows';
import type { HttpRequest, Route } from '../routes.ts';
import { contentsOf } from './contents.ts';
import { decoderFor } from './decoding.ts';
import { PAGE_SIZE, get, pageOf, required, wholeNumber } from './requests.ts';
import type { Page, RecordsView, TopicItem, TopicView } from './shapes.ts';

async function describe(broker: Broker, { principal, signal }: HttpRequest, topic: TopicRow): Promise<TopicView> {
  const partitions = await broker.routing.partitions.describe(principal, topic, signal);
  const extents = partitions.flatMap(({ extent }) => extent ?? []);
  const summary = {
    name: topic.name,
    partitions: partitions.length,
    unavailable: partitions.length - extents.length,
    offsets: extents.reduce((sum, { startOffset, endOffset }) => sum + endOffset - startOffset, 0),
    sizeBytes: extents.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0),
    configs: broker.access.allows(principal, 'describe-configs', topicNamed(topic.name)) ? topic.configs : {},
  };
  return { summary, partitions };
}

/** A page of one partition: from `offset`, from `time`, or else the records `before` an offset or the end. */
async function browse(broker: Broker, request: HttpRequest): Promise<RecordsView> {
  const { principal, signal } = request;
  const { partitions, reading } = broker.routing;
  const [partition = 0, offset, time, before] = ['partition', 'offset', 'time', 'before'].map((name) =>
    wholeNumber(request, name),
  );
  const topic = await partitions.find(principal, required(request, 'name'), { signal });
  checkPartitions(topic, [partition]);
  const scope = { partitions: [partition], visibility: 'committed' } as const;
  const locate = async (at: Position): Promise<number> =>
    (await partitions.offsets(principal, topic, { ...scope, at, signal }))[0]!.offset;
  const [startOffset, endOffset] = await Promise.all([locate({ at: 'earliest' }), locate({ at: 'latest' })]);
  const stopOffset = Math.min(before ?? Infinity, endOffset);
  const wanted =
    offset ?? (time === undefined ? stopOffset - PAGE_SIZE : await locate({ at: 'time', timestamp: time }));
  const fromOffset = Math.max(startOffset, Math.min(wanted, endOffset));

  const page: RecordsView = { records: [], fromOffset, nextOffset: fromOffset, startOffset, endOffset };
  const from: Position = { at: 'offsets', offsets: [{ partition, offset: fromOffset }] };
  const decode = decoderFor(broker, principal);
  for await (const piece of reading.read(principal, { ...scope, topic: topic.name, from, until: 'end' }, signal)) {
    for (const record of piece.records) {
      if (record.offset >= stopOffset || page.records.length === PAGE_SIZE)
        return { ...page, nextOffset: record.offset };
      page.records.push({ offset: record.offset, timestamp: record.timestamp, ...(await contentsOf(record, decode)) });
    }
    page.nextOffset = piece.nextOffset;
  }
  return page;
}

export function topicRoutes(broker: Broker): Route[] {
  return [
    get('/api/topics', async (request): Promise<Page<TopicItem>> => {
      const { items, next } = pageOf(broker.topics.list(request.principal), request);
      const topics = await Promise.all(items.map((topic) => describe(broker, request, topic)));
      return { items: topics.map(({ summary }) => summary), next };
    }),
    get('/api/topic', async (request) => {
      const { principal, signal } = request;
      const topic = await broker.routing.partitions.find(principal, required(request, 'name'), { signal });
      return describe(broker, request, topic);
    }),
    get('/api/topic/records', (request) => browse(broker, request)),
  ];
}
