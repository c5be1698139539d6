/** The Weir cluster that topics go to, through any one of its brokers. Nothing here retries. */
import type { DescMessage, DescMethodUnary, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import type { Batches } from '#broker/imports/imports';
import type { Ends } from '#broker/imports/owner';
import type { TopicReader } from '#broker/imports/positions';
import type { ImportStage as Stage } from '#metadata/rows';
import type { CallOptions, Connection } from '#proto/connection';
import { type Import, ImportStage, MigrationService } from '#proto/generated/weir/v1/migration_pb';

/** Longer than a broker waits for a takeover. */
const CALL_TIMEOUT_MS = 45_000;

export const { method } = MigrationService;

const STAGES = new Map<ImportStage, Stage>([
  [ImportStage.COPYING, 'copying'],
  [ImportStage.OPEN, 'open'],
  [ImportStage.RETURNING, 'returning'],
  [ImportStage.RETURNED, 'returned'],
]);

export interface Imported {
  topic: string;
  stage: Stage;
  sourceClusterId: string;
  sourceTopicId: string;
}

/** Each list is by partition. */
export interface ImportDetails extends Imported {
  partitions: Ends[];
  startOffsets: number[];
  cutoverOffsets: number[];
  returnOffsets: number[];
}

function importedOf({ topic, stage, sourceClusterId, sourceTopicId }: Import): Imported {
  return { topic, stage: STAGES.get(stage)!, sourceClusterId, sourceTopicId };
}

export class Target {
  constructor(private readonly connection: Connection) {}

  call<Input extends DescMessage, Output extends DescMessage>(
    rpc: DescMethodUnary<Input, Output>,
    request: MessageInitShape<Input>,
    { allocate }: Pick<CallOptions, 'allocate'> = {},
  ): Promise<MessageShape<Output>> {
    return this.connection.unary(rpc, request, { timeoutMs: CALL_TIMEOUT_MS, allocate });
  }

  async imports(): Promise<Map<string, Imported>> {
    const all = new Map<string, Imported>();
    for (let pageToken: string | undefined; pageToken !== '';) {
      const page = await this.call(method.listImports, { pageToken });
      for (const each of page.imports) all.set(each.topic, importedOf(each));
      pageToken = page.nextPageToken;
    }
    return all;
  }

  async describe(topic: string): Promise<ImportDetails> {
    const answer = await this.call(method.describeImport, { topic });
    return {
      ...importedOf(answer.summary!),
      partitions: answer.partitions.map(({ startOffset, endOffset, stableOffset }) => ({
        startOffset: Number(startOffset),
        endOffset: Number(endOffset),
        stableOffset: Number(stableOffset),
      })),
      startOffsets: answer.startOffsets.map(Number),
      cutoverOffsets: answer.cutoverOffsets.map(Number),
      returnOffsets: answer.returnOffsets.map(Number),
    };
  }

  async read(
    { topic, partition }: { topic: string; partition: number },
    offset: number,
    options: { committed: boolean; maxBytes?: number },
  ): Promise<Batches> {
    const request = { topic, partition, offset: BigInt(offset), ...options };
    const { batches, nextOffset } = await this.call(method.readBatches, request);
    return { batches: Buffer.from(batches.buffer, batches.byteOffset, batches.length), nextOffset: Number(nextOffset) };
  }

  async readers(topic: string): Promise<TopicReader[]> {
    const { readers } = await this.call(method.listReaders, { topic });
    return readers.map(({ group, memberCount, positions }) => ({
      ...{ group, memberCount },
      positions: positions.map(({ partition, offset, metadata }) => ({ partition, offset: Number(offset), metadata })),
    }));
  }

  async advance(topic: string, to: Stage, sourceEndOffsets: readonly number[] = []): Promise<void> {
    const [stage] = [...STAGES].find(([, name]) => name === to)!;
    await this.call(method.advanceImport, { topic, stage, sourceEndOffsets: sourceEndOffsets.map(BigInt) });
  }
}
