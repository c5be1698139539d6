/**
 * Adding a version. Compatibility is checked outside the metadata's decision, which then stands only if the subject, its
 * settings and the references are as the check saw them.
 */
import type { VersionRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid, retriable } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import type { Principal } from '../principal.ts';
import { quoted } from '../topics/outcome.ts';
import { type Candidate, candidateOf, findAmong, incompatibilities, rivalsOf } from './candidate.ts';
import { type Catalog, GLOBAL, isAmong, versionId } from './catalog.ts';
import type { Ground } from './ground.ts';
import { MAX_NUMBER, MAX_STORED_BYTES, MAX_VERSIONS, MAX_VERSIONS_PER_SUBJECT } from './limits.ts';
import type { Registration } from './types.ts';

const ID_COUNTER = 'schemas';
const MAX_TRIES = 32;

type Numbers = Pick<Registration, 'id' | 'version'>;

function notPermitted(message: string): Error {
  return invalid('OPERATION_NOT_PERMITTED', message);
}

function nextVersion(rows: readonly VersionRow[]): number {
  return (rows.at(-1)?.version ?? 0) + 1;
}

function chooseId(draft: Draft, catalog: Catalog, candidate: Candidate, given: number | undefined): number {
  if (given === undefined) {
    const id = catalog.byDigest.get(candidate.digest)[0]?.schemaId ?? draft.allocate(ID_COUNTER, 1);
    if (id > MAX_NUMBER) throw notPermitted('Every schema id has been used');
    return id;
  }
  const [holder] = catalog.bySchemaId.get(given);
  if (holder && !findAmong([holder], candidate)) throw notPermitted(`The id ${given} belongs to another schema`);
  draft.allocate(ID_COUNTER, Math.max(0, given + 1 - draft.allocate(ID_COUNTER, 0)));
  return given;
}

function add(
  draft: Draft,
  view: View,
  { catalog, subject, candidate, given }: { catalog: Catalog; subject: string; candidate: Candidate; given: Numbers },
): VersionRow {
  const rows = catalog.bySubject.get(subject);
  const schemaId = chooseId(draft, catalog, candidate, given.id);
  const version = given.version ?? nextVersion(rows);
  const id = versionId(subject, version);
  const taken = view.versions.get(id);
  if (taken && taken.schemaId !== schemaId) {
    throw notPermitted(`Version ${version} of the subject ${quoted(subject)} is another schema`);
  }
  if (rows.length >= MAX_VERSIONS_PER_SUBJECT || version > MAX_NUMBER) {
    throw notPermitted(`A subject has at most ${MAX_VERSIONS_PER_SUBJECT} versions, soft-deleted ones included`);
  }
  if (view.versions.size >= MAX_VERSIONS || catalog.storedBytes + candidate.sizeBytes > MAX_STORED_BYTES) {
    throw notPermitted(`The registry is full: it holds ${MAX_VERSIONS} versions or ${MAX_STORED_BYTES / MiB} MiB`);
  }
  const [holder] = catalog.bySchemaId.get(schemaId);
  if (!holder) draft.put('schemas', { id: schemaId, ...candidate.row });
  const { digest, normalDigest, sizeBytes } = holder ?? candidate;
  const referredIds = [...new Set(candidate.referred.map((each) => each.id))];
  const row = { id, subject, version, schemaId, digest, normalDigest, sizeBytes, referredIds, deleted: false };
  draft.put('versions', row);
  return row;
}

/** Returns the version that is this schema, and whether this call made it. */
export async function register(
  ground: Ground,
  principal: Principal,
  subject: string,
  input: Registration,
): Promise<{ row: VersionRow; isNew: boolean }> {
  const { catalog } = ground;
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const candidate = await candidateOf(ground, principal, subject, input);
    const rows = catalog.bySubject.get(subject);
    const level = catalog.compatibilityOf(subject);
    const mode = catalog.modeOf(subject);
    const fitting = rows.filter(
      (row) =>
        isAmong(row) && row.schemaId === (input.id ?? row.schemaId) && row.version === (input.version ?? row.version),
    );
    // Serializers register at every start, whatever the mode.
    const known = findAmong(fitting, candidate);
    if (known) return { row: known, isNew: false };

    catalog.requireWritable(subject);
    if (mode === 'IMPORT') {
      if (input.id === undefined)
        throw notPermitted(`The subject ${quoted(subject)} is in import mode, which needs an id`);
      // Ids are shared by all subjects.
      ground.require(principal, 'manage', GLOBAL);
    } else if (input.id !== undefined || (input.version ?? nextVersion(rows)) !== nextVersion(rows)) {
      throw notPermitted(`The subject ${quoted(subject)} is not in import mode, so it chooses ids and versions itself`);
    }
    const causes = mode === 'IMPORT' ? [] : await incompatibilities(ground, candidate, rivalsOf(rows, level), level);
    const row = await ground.change((draft, view) => {
      const isAsSeen =
        catalog.bySubject.get(subject) === rows &&
        catalog.compatibilityOf(subject) === level &&
        catalog.modeOf(subject) === mode &&
        candidate.referred.every((each) => view.versions.get(each.id)?.digest === each.digest);
      if (!isAsSeen) return undefined;
      if (causes.length === 0) return add(draft, view, { catalog, subject, candidate, given: input });
      const summary = `Schema being registered is incompatible with an earlier schema for subject ${quoted(subject)}`;
      throw invalid('INCOMPATIBLE_SCHEMA', `${summary} under ${level}: ${causes.join('; ')}`);
    });
    if (row) return { row, isNew: true };
  }
  throw retriable('REQUEST_TIMED_OUT', `The subject ${quoted(subject)} keeps changing; try again`);
}
