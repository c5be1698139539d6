import type { SchemaType } from '#metadata/rows';
import { MAX_PLAIN_BYTES, plainPayloadOf } from '#protocol/compression/payload';
import { recordsIn } from '#protocol/records';
import { invalid, messageOf } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { type Job, type Offer, type RecordPart, type Results, type Use, faultCodeOf, sourcesOf } from './evaluator.ts';
import type { Compile, Compiled } from './formats/format.ts';
import { ID_BYTES, digestOf, schemaIdOf, sizeOfSource } from './identity.ts';
import { MAX_CAUSES, MAX_SCHEMAS_PER_BATCH } from './limits.ts';
import type { Source } from './types.ts';

const CACHED_SOURCE_BYTES = 16 * MiB;
/** What a compiled schema is taken to cost beyond its text. */
const CACHE_ENTRY_BYTES = 8192;
const MAX_MESSAGE_LENGTH = 500;

const LOADERS: Record<SchemaType, () => Promise<{ compile: Compile }>> = {
  AVRO: () => import('./formats/avro.ts'),
  JSON: () => import('./formats/json.ts'),
  PROTOBUF: () => import('./formats/protobuf.ts'),
};

/** Libraries quote their input, which can be long. */
function shortened(message: string): string {
  const line = message.length > MAX_MESSAGE_LENGTH ? `${message.slice(0, MAX_MESSAGE_LENGTH)}…` : message;
  return line.replace(/\s+/g, ' ');
}

function refusedRecord(index: number, part: RecordPart, problem: string): Error {
  return invalid('INVALID_RECORD', `record ${index} is refused: its ${part} ${problem}`);
}

export class JobRunner {
  private readonly compilers = new Map<SchemaType, Compile>();
  /** By digest, the least recently used first. */
  private readonly cache = new Map<string, { compiled: Compiled; sizeBytes: number }>();
  private cachedBytes = 0;

  /** Loads the libraries that a job needs. */
  async prepare(job: Job): Promise<void> {
    for (const { schemaType } of sourcesOf(job)) {
      if (!this.compilers.has(schemaType)) this.compilers.set(schemaType, (await LOADERS[schemaType]()).compile);
    }
  }

  /** Throws only `invalid` errors. */
  run(job: Job): Results[Job['kind']] {
    try {
      return this.dispatch(job);
    } catch (error) {
      throw invalid(faultCodeOf(job), shortened(messageOf(error)));
    }
  }

  private dispatch(job: Job): Results[Job['kind']] {
    switch (job.kind) {
      case 'parse': {
        const { text, exactForm, normalForm } = this.compile(job.source);
        return { text, exactDigest: exactForm && digestOf(exactForm), normalDigest: digestOf(normalForm) };
      }
      case 'serialize':
        return this.compile(job.source).serialized?.() ?? job.source.text;
      case 'compare': {
        const causes = this.compile(job.reader).causesAgainst(this.compile(job.writer));
        return [...new Set(causes)].slice(0, MAX_CAUSES).map(shortened);
      }
      case 'decode': {
        const schema = this.cached(job)!;
        schema.check(job.payload);
        return schema.decode(job.payload);
      }
      case 'check':
        return this.check(job);
    }
  }

  private compile(source: Source): Compiled {
    return this.compilers.get(source.schemaType)!(source);
  }

  private cached({ digest, source }: Pick<Offer, 'digest' | 'source'>): Compiled | undefined {
    let entry = this.cache.get(digest);
    if (!entry) {
      if (!source) return undefined;
      entry = { compiled: this.compile(source), sizeBytes: sizeOfSource(source) + CACHE_ENTRY_BYTES };
      this.cachedBytes += entry.sizeBytes;
    }
    this.cache.delete(digest);
    for (const [oldest, { sizeBytes }] of this.cache) {
      if (this.cachedBytes <= CACHED_SOURCE_BYTES) break;
      this.cache.delete(oldest);
      this.cachedBytes -= sizeBytes;
    }
    this.cache.set(digest, entry);
    return entry.compiled;
  }

  private check({ batch, parts, offers }: Extract<Job, { kind: 'check' }>): Use[] | null {
    const plain = plainPayloadOf(batch, MAX_PLAIN_BYTES, (problem) => new Error(problem));
    const met = { key: new Map<number, Compiled | undefined>(), value: new Map<number, Compiled | undefined>() };
    const uses: Use[] = [];
    let isComplete = true;
    let recordIndex = 0;
    for (const record of recordsIn(batch, plain)) {
      for (const part of parts) {
        const bytes = record[part];
        if (bytes === null) continue;
        const schemaId = schemaIdOf(bytes);
        if (schemaId === undefined) {
          throw refusedRecord(recordIndex, part, 'does not start with a zero byte and a schema id');
        }
        if (!met[part].has(schemaId)) {
          if (uses.push({ part, schemaId, recordIndex }) > MAX_SCHEMAS_PER_BATCH) {
            throw new Error(`the batch uses more than ${MAX_SCHEMAS_PER_BATCH} schemas`);
          }
          const offer = offers.find((each) => each.part === part && each.schemaId === schemaId);
          met[part].set(schemaId, offer && this.cached(offer));
        }
        const schema = met[part].get(schemaId);
        isComplete &&= schema !== undefined;
        try {
          if (isComplete) schema!.check(bytes.subarray(ID_BYTES));
        } catch (error) {
          throw refusedRecord(recordIndex, part, `does not fit schema ${schemaId}: ${messageOf(error)}`);
        }
      }
      recordIndex++;
    }
    return isComplete ? null : uses;
  }
}
