/**
 * Holds a producer's batch to its topic's `weir.schema.*` configs. Only the evaluator reads the records, so it is offered
 * the schemas that the topic has used lately, and says so if the batch needs others.
 */
import type { TopicRow, VersionRow } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import { quoted } from '../topics/outcome.ts';
import { settingsOf } from '../topics/topic-configs.ts';
import type { Offer, RecordPart, Use } from './evaluator.ts';
import type { Ground } from './ground.ts';
import { MAX_SCHEMAS_PER_BATCH } from './limits.ts';

export class RecordChecker {
  /** By part and id, the oldest first. */
  private readonly recent = new WeakMap<TopicRow, Map<string, Use>>();

  constructor(private readonly ground: Ground) {}

  /** `batch` is well formed. Rejects with INVALID_RECORD and the reason, or as `retriable`. */
  async check(topic: TopicRow, batch: Buffer): Promise<void> {
    const { catalog, evaluator } = this.ground;
    const parts = Object.keys(settingsOf(topic).schemaRules ?? {}) as RecordPart[];
    const recent = this.recent.get(topic) ?? new Map<string, Use>();
    this.recent.set(topic, recent);
    const known = [...recent.values()].flatMap(({ part, schemaId }): Offer[] => {
      const row = this.allowed(topic, { part, schemaId });
      return row ? [{ part, schemaId, digest: row.digest }] : [];
    });
    const uses = await evaluator.run(topic.id, { kind: 'check', batch, parts, offers: known });
    if (!uses) return;

    const offer = (use: Use): Offer => {
      const { part, schemaId, recordIndex } = use;
      const row = this.allowed(topic, use);
      if (row) return { part, schemaId, digest: row.digest, source: catalog.sourceOf(catalog.schemaOf(row)) };
      const isAny = settingsOf(topic).schemaRules?.[part] === 'any';
      const home = isAny ? 'any subject' : `the subject ${quoted(`${topic.name}-${part}`)}`;
      const problem = `its ${part} names schema ${schemaId}, which is not a version of ${home}`;
      throw invalid('INVALID_RECORD', `record ${recordIndex} is refused: ${problem}`);
    };
    // A schema may have been registered through another broker a moment ago.
    const isKnown = uses.every((use) => this.allowed(topic, use));
    const offers = isKnown ? uses.map(offer) : await this.ground.read(() => uses.map(offer));
    for (const use of uses) recent.set(`${use.part} ${use.schemaId}`, use);
    for (const key of recent.keys()) if (recent.size > MAX_SCHEMAS_PER_BATCH) recent.delete(key);
    await evaluator.run(topic.id, { kind: 'check', batch, parts, offers });
  }

  private allowed(topic: TopicRow, { part, schemaId }: Omit<Use, 'recordIndex'>): VersionRow | undefined {
    const subject = settingsOf(topic).schemaRules?.[part] === 'any' ? undefined : `${topic.name}-${part}`;
    return this.ground.catalog.bySchemaId
      .get(schemaId)
      .find((row) => !row.deleted && row.subject === (subject ?? row.subject));
  }
}
