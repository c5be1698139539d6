import type { Import } from '#broker/imports/imports';
import type { ImportStage as Stage } from '#metadata/rows';
import { type ImportSchema, ImportStage, MigrationService } from '#proto/generated/weir/v1/migration_pb';
import { badRequest } from '../errors.ts';
import { MAX_PAGE_BYTES } from '../limits.ts';
import { type Method, type Reply, unary } from '../method.ts';
import { pageOf } from '../shapes.ts';

const { method } = MigrationService;

const STAGES: Record<Stage, ImportStage> = {
  copying: ImportStage.COPYING,
  open: ImportStage.OPEN,
  returning: ImportStage.RETURNING,
  returned: ImportStage.RETURNED,
};

function summaryOf({ topic, stage, sourceClusterId, sourceTopicId }: Import): Reply<typeof ImportSchema> {
  return { topic, stage: STAGES[stage], sourceClusterId, sourceTopicId };
}

export const migrationMethods: Method[] = [
  unary(method.beginImport, async ({ broker, principal, signal }, request) => {
    await broker.imports.begin(principal, { ...request, startOffsets: request.startOffsets.map(Number) }, signal);
    return {};
  }),

  unary(method.listImports, async ({ broker, principal, signal }, request) => {
    const { items, nextPageToken } = pageOf(
      await broker.imports.list(principal, signal),
      request,
      ({ topic }) => topic,
    );
    return { imports: items.map(summaryOf), nextPageToken };
  }),

  unary(method.describeImport, async ({ broker, principal, signal }, { topic }) => {
    const described = await broker.imports.describe(principal, topic, signal);
    const partitions = described.partitions.map((ends, partition) => ({ partition, ...ends }));
    return { ...described, summary: summaryOf(described), partitions };
  }),

  unary(method.importBatches, async ({ broker, principal, signal }, { partitions }) => {
    const deliveries = partitions.map(({ topic, partition, fromOffset, startOffset, batches }) => ({
      ...{ topic, partition, fromOffset: Number(fromOffset), startOffset: Number(startOffset) },
      batches: Buffer.from(batches.buffer, batches.byteOffset, batches.length),
    }));
    await broker.imports.append(principal, deliveries, signal);
    return {};
  }),

  unary(method.readBatches, ({ broker, principal, signal }, { topic, partition, offset, maxBytes, committed }) => {
    const read = { partition, offset: Number(offset), maxBytes: Math.min(maxBytes || Infinity, MAX_PAGE_BYTES) };
    const isolation = committed ? 'committed-data' : 'uncommitted';
    return broker.imports.read(principal, topic, { ...read, isolation }, signal);
  }),

  unary(method.importPositions, async ({ broker, principal, signal }, request) => {
    const { topic, group, exact } = request;
    const positions = request.positions.map(({ partition, offset, metadata }) => ({
      ...{ partition, metadata },
      offset: Number(offset),
    }));
    const direction = exact ? 'exact' : 'forward';
    const outcome = await broker.imports.storePositions(principal, group, { topic, positions, direction }, signal);
    return { inUse: outcome === 'in-use' };
  }),

  unary(method.listReaders, async ({ broker, principal, signal }, { topic }) => ({
    readers: await broker.imports.readersOf(principal, topic, signal),
  })),

  unary(method.advanceImport, async ({ broker, principal, signal }, request) => {
    const stage = (Object.keys(STAGES) as Stage[]).find((name) => STAGES[name] === request.stage);
    if (!stage) throw badRequest('The stage is required');
    const sourceEndOffsets = request.sourceEndOffsets.map(Number);
    await broker.imports.advance(principal, request.topic, { stage, sourceEndOffsets }, signal);
    return {};
  }),
];
