/** Deciding deletions. A version is soft-deleted first, and no schema loses one that it refers to. */
import type { VersionRow } from '#metadata/rows';
import type { Draft } from '#metadata/types';
import { invalid } from '#runtime/errors';
import { quoted } from '../topics/outcome.ts';
import type { Catalog } from './catalog.ts';
import type { Deletion, VersionRef } from './types.ts';

function remove(draft: Draft, catalog: Catalog, rows: readonly VersionRow[], deletion: Deletion): void {
  const ids = new Set(rows.map(({ id }) => id));
  for (const { id, subject, version } of rows) {
    const holds = (referrer: VersionRow): boolean =>
      !ids.has(referrer.id) && (deletion === 'permanent' || !referrer.deleted);
    const referrer = catalog.referrers.get(id).find(holds);
    if (!referrer) continue;
    throw invalid('REFERENCE_EXISTS', `Schema ${referrer.schemaId} refers to version ${version} of ${quoted(subject)}`);
  }
  if (deletion === 'soft') return draft.patch('versions', [...ids], { deleted: true });
  draft.delete('versions', [...ids]);
  const schemaIds = [...new Set(rows.map(({ schemaId }) => schemaId))];
  const unused = schemaIds.filter((schemaId) => catalog.bySchemaId.get(schemaId).every(({ id }) => ids.has(id)));
  draft.delete('schemas', unused);
}

export function deleteSubject(draft: Draft, catalog: Catalog, subject: string, deletion: Deletion): number[] {
  catalog.requireWritable(subject);
  const all = catalog.versionsOf(subject, 'all');
  const live = all.filter(({ deleted }) => !deleted);
  if (deletion === 'soft' && live.length === 0) {
    throw invalid('SUBJECT_SOFT_DELETED', `Subject ${quoted(subject)} was soft-deleted; permanent=true removes it`);
  }
  if (deletion === 'permanent' && live.length > 0) {
    throw invalid('SUBJECT_NOT_SOFT_DELETED', `Subject ${quoted(subject)} must be soft-deleted first`);
  }
  const rows = deletion === 'soft' ? live : all;
  remove(draft, catalog, rows, deletion);
  draft.delete('subjects', [subject]);
  return rows.map(({ version }) => version);
}

export function deleteVersion(
  draft: Draft,
  catalog: Catalog,
  { subject, version, deletion }: { subject: string; version: VersionRef; deletion: Deletion },
): number {
  catalog.requireWritable(subject);
  const row = catalog.version(subject, version, version === 'latest' && deletion === 'soft' ? 'live' : 'all');
  const name = `Version ${row.version} of the subject ${quoted(subject)}`;
  if (deletion === 'soft' && row.deleted) {
    throw invalid('VERSION_SOFT_DELETED', `${name} was soft-deleted; permanent=true removes it`);
  }
  if (deletion === 'permanent' && !row.deleted) {
    throw invalid('VERSION_NOT_SOFT_DELETED', `${name} must be soft-deleted first`);
  }
  remove(draft, catalog, [row], deletion);
  return row.version;
}
