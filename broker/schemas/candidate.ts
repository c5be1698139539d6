/** A schema that a client has given: checking it, finding it among a subject's versions, and comparing it with them. */
import type { Compatibility, SchemaRow, VersionRow } from '#metadata/rows';
import { WeirError, invalid } from '#runtime/errors';
import { KiB, MiB } from '#runtime/sizes';
import type { Principal } from '../principal.ts';
import { digestOf } from './identity.ts';
import type { Ground } from './ground.ts';
import { MAX_ANNOTATION_BYTES, MAX_NAME_LENGTH, MAX_REFERENCES, MAX_SCHEMA_BYTES } from './limits.ts';
import type { SchemaInput, Source } from './types.ts';

export interface Candidate {
  readonly row: Omit<SchemaRow, 'id'>;
  readonly source: Source;
  readonly referred: VersionRow[];
  /** Both cover the type, the references and the annotations too. */
  readonly digest: string;
  readonly normalDigest: string;
  readonly sizeBytes: number;
  /** Whether a version with the same normal form is this schema. */
  readonly isNormalized: boolean;
  /** Its work takes turns with that of other principals. */
  readonly lane: string;
}

function checkSizes({ text, references, annotations }: SchemaInput): void {
  const tooLarge = (what: string): Error => invalid('SCHEMA_TOO_LARGE', `The schema ${what}`);
  if (Buffer.byteLength(text) > MAX_SCHEMA_BYTES) throw tooLarge(`is larger than ${MAX_SCHEMA_BYTES / MiB} MiB`);
  if (references.length > MAX_REFERENCES) throw tooLarge(`has more than ${MAX_REFERENCES} references`);
  if (references.some(({ name }) => name.length > MAX_NAME_LENGTH)) {
    throw tooLarge(`has a reference whose name is longer than ${MAX_NAME_LENGTH} characters`);
  }
  if (Buffer.byteLength(JSON.stringify(annotations)) > MAX_ANNOTATION_BYTES) {
    throw tooLarge(`has more than ${MAX_ANNOTATION_BYTES / KiB} KiB of metadata and rules`);
  }
}

export async function candidateOf(
  ground: Ground,
  principal: Principal,
  subject: string,
  input: SchemaInput,
): Promise<Candidate> {
  const { catalog, evaluator } = ground;
  const { schemaType, references, annotations } = input;
  checkSizes(input);
  for (const reference of references) ground.require(principal, 'read', reference.subject);
  const { referred, links, source } = await ground.read(() => {
    const referred = references.map((reference) => catalog.referred(reference));
    const links = referred.map(({ subject, version }, at) => ({ name: references[at]!.name, subject, version }));
    // Trimming drops a byte order mark too.
    return { referred, links, source: catalog.sourceOf({ schemaType, text: input.text.trim(), links }) };
  });
  const lane = principal.name;
  const parsed = await evaluator.run(lane, { kind: 'parse', source }).catch((error: unknown) => {
    const isFault = error instanceof WeirError && error.kind === 'invalid';
    throw isFault ? invalid('INVALID_SCHEMA', `Invalid ${schemaType} schema: ${error.message}`) : error;
  });
  const { text, exactDigest, normalDigest } = parsed;
  checkSizes({ ...input, text });
  const surroundings = JSON.stringify([schemaType, links, referred.map(({ digest }) => digest), annotations]);
  return {
    row: { schemaType, text, links, annotations },
    source: { ...source, text },
    referred,
    digest: digestOf(`${exactDigest ?? normalDigest} ${surroundings}`),
    normalDigest: digestOf(`${normalDigest} ${surroundings}`),
    sizeBytes: Buffer.byteLength(text) + surroundings.length,
    isNormalized: exactDigest === undefined || input.normalize === true || catalog.normalizes(subject),
    lane,
  };
}

/** The latest of these versions that is the candidate. */
export function findAmong(rows: readonly VersionRow[], candidate: Candidate): VersionRow | undefined {
  const exact = rows.findLast(({ digest }) => digest === candidate.digest);
  if (exact || !candidate.isNormalized) return exact;
  return rows.findLast(({ normalDigest }) => normalDigest === candidate.normalDigest);
}

/** The live versions that a new one is held against. */
export function rivalsOf(rows: readonly VersionRow[], level: Compatibility): VersionRow[] {
  const live = rows.filter(({ deleted }) => !deleted);
  return level.endsWith('_TRANSITIVE') ? live : live.slice(-1);
}

/** Why the candidate cannot follow these versions, for the latest one that it clashes with. Empty if it can. */
export async function incompatibilities(
  { catalog, evaluator, metadata }: Ground,
  { source, lane }: Candidate,
  rivals: readonly VersionRow[],
  level: Compatibility,
): Promise<string[]> {
  if (level === 'NONE') return [];
  for (const row of rivals.toReversed()) {
    if (metadata.view.versions.get(row.id)?.schemaId !== row.schemaId) continue;
    const old = catalog.sourceOf(catalog.schemaOf(row));
    if (old.schemaType !== source.schemaType) {
      return [
        `SCHEMA_TYPE_CHANGED: version ${row.version} is ${old.schemaType}, and the new schema ${source.schemaType}`,
      ];
    }
    const causes: string[] = [];
    const compare = async (reader: Source, writer: Source, roles: string): Promise<void> => {
      for (const cause of await evaluator.run(lane, { kind: 'compare', reader, writer }))
        causes.push(`${cause} (${roles})`);
    };
    if (!level.startsWith('FORWARD')) await compare(source, old, `the new schema reading version ${row.version}`);
    if (!level.startsWith('BACKWARD')) await compare(old, source, `version ${row.version} reading the new schema`);
    if (causes.length > 0) return causes;
  }
  return [];
}
