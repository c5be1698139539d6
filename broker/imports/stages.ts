/** What the steps of an import do to the metadata. Nothing here waits, and a refusal drafts nothing. */
import type { ImportRow, ImportStage, TopicRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import { Decision } from '../topics/decisions.ts';

const STAGES: readonly ImportStage[] = ['copying', 'open', 'returning', 'returned'];
const MAX_SOURCE_ID_LENGTH = 256;

export interface NewImport extends Pick<ImportRow, 'sourceClusterId' | 'sourceTopicId' | 'startOffsets'> {
  topic: string;
  /** For a new topic only. */
  configs: Record<string, string>;
}

export interface Advance {
  stage: ImportStage;
  sourceEndOffsets: number[];
}

export function checkOffsets(offsets: readonly number[]): void {
  const bad = offsets.find((offset) => offset < 0 || !Number.isSafeInteger(offset));
  if (bad !== undefined) throw invalid('INVALID_REQUEST', `${bad} is not an offset`);
}

export function requireImport(view: View, topic: TopicRow): ImportRow {
  const row = view.imports.get(topic.id);
  if (!row) throw invalid('RESOURCE_NOT_FOUND', `The topic ${topic.name} was not made by \`weir migrate start\``);
  return row;
}

/** The topic and its closure are one entry, so no producer ever finds it open. */
export function draftBeginning(
  { context, draft, view }: { context: BrokerContext; draft: Draft; view: View },
  { topic: name, configs, sourceClusterId, sourceTopicId, startOffsets }: NewImport,
  fresh: { id: string; nowMs: number },
): void {
  checkOffsets(startOffsets);
  if (Math.max(sourceClusterId.length, sourceTopicId.length) > MAX_SOURCE_ID_LENGTH) {
    throw invalid('INVALID_REQUEST', `A source's id may have at most ${MAX_SOURCE_ID_LENGTH} characters`);
  }
  const decision = new Decision(context, view, draft);
  const partitions = startOffsets.length;
  const topic = view.topicByName(name);
  if (!topic) {
    const edits = Object.entries(configs).map(([config, value]) => ({ name: config, value }));
    decision.create({ name, partitions, configs: edits }, { ...fresh, defaultPartitions: partitions });
    const source = { sourceClusterId, sourceTopicId, startOffsets };
    return draft.put('imports', { id: fresh.id, stage: 'copying', ...source, cutoverOffsets: [], returnOffsets: [] });
  }
  const row = view.imports.get(topic.id);
  if (row?.stage !== 'copying' || row.sourceClusterId !== sourceClusterId || row.sourceTopicId !== sourceTopicId) {
    throw invalid('TOPIC_ALREADY_EXISTS', `Weir has a topic ${name} already, which is not being copied from this one`);
  }
  if (partitions <= topic.shardIds.length) return;
  decision.grow({ name, partitions });
  draft.patch('imports', [row.id], { startOffsets: startOffsets.map((start, at) => row.startOffsets[at] ?? start) });
}

export function draftAdvance(draft: Draft, view: View, topic: TopicRow, { stage, sourceEndOffsets }: Advance): void {
  const row = requireImport(view, topic);
  if (row.stage === stage) return;
  if (STAGES.indexOf(stage) !== STAGES.indexOf(row.stage) + 1) {
    throw invalid('INVALID_REQUEST', `The topic ${topic.name} is ${row.stage}, and cannot become ${stage}`);
  }
  if (stage === 'returned') return draft.patch('imports', [row.id], { stage });
  checkOffsets(sourceEndOffsets);
  if (sourceEndOffsets.length !== topic.shardIds.length) {
    const counts = `${topic.shardIds.length} partitions on Weir and ${sourceEndOffsets.length} at the source`;
    throw invalid('INVALID_PARTITIONS', `The topic ${topic.name} has ${counts}`);
  }
  draft.patch('imports', [row.id], {
    stage,
    [stage === 'open' ? 'cutoverOffsets' : 'returnOffsets']: sourceEndOffsets,
  });
}
