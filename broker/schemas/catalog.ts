/** The registry's rows in this broker's replica, with the indexes that requests need. */
import type { Compatibility, RegistryMode, SchemaReference, SchemaRow, SchemaType, VersionRow } from '#metadata/rows';
import type { Metadata } from '#metadata/types';
import { present } from '#runtime/assert';
import { invalid } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { quoted } from '../topics/outcome.ts';
import { MAX_LINKED_BYTES, MAX_LINKED_SCHEMAS } from './limits.ts';
import type { ReadOptions, Source, VersionRef } from './types.ts';

/** The id of the row that holds the settings of the whole registry. */
export const GLOBAL = '';

export function versionId(subject: string, version: number): string {
  return `${version}:${subject}`;
}

export function isAmong({ deleted }: VersionRow, among: ReadOptions['among'] = 'live'): boolean {
  return among === 'all' || deleted === (among === 'deleted');
}

/** Rows by a key that many share. A list is replaced when it changes, so its identity tells whether it has. */
class Index<Key> {
  private readonly rows = new Map<Key, Map<string, VersionRow>>();
  private readonly lists = new Map<Key, readonly VersionRow[]>();
  private static readonly NONE: readonly VersionRow[] = [];

  constructor(private readonly keysOf: (row: VersionRow) => Key[]) {}

  keys(): Key[] {
    return [...this.rows.keys()];
  }

  /** The lowest version first. */
  get(key: Key): readonly VersionRow[] {
    const rows = this.rows.get(key);
    if (!rows) return Index.NONE;
    if (!this.lists.has(key))
      this.lists.set(
        key,
        [...rows.values()].sort((a, b) => a.version - b.version),
      );
    return this.lists.get(key)!;
  }

  replace(before: VersionRow | undefined, after: VersionRow | undefined): void {
    for (const key of before ? this.keysOf(before) : []) {
      this.lists.delete(key);
      this.rows.get(key)?.delete(before!.id);
      if (this.rows.get(key)?.size === 0) this.rows.delete(key);
    }
    for (const key of after ? this.keysOf(after) : []) {
      this.lists.delete(key);
      this.rows.set(key, (this.rows.get(key) ?? new Map<string, VersionRow>()).set(after!.id, after!));
    }
  }
}

export class Catalog {
  readonly bySubject = new Index((row) => [row.subject]);
  readonly bySchemaId = new Index((row) => [row.schemaId]);
  readonly byDigest = new Index((row) => [row.digest]);
  /** The versions that refer to the version with this id. */
  readonly referrers = new Index((row) => row.referredIds);
  /** Each version counts its schema, shared or not. */
  storedBytes = 0;

  constructor(private readonly metadata: Metadata) {
    for (const row of metadata.view.versions.all()) this.replace(undefined, row);
    metadata.onChange((changes) => {
      for (const change of changes) if (change.table === 'versions') this.replace(change.before, change.after);
    });
  }

  /** Never empty. */
  versionsOf(subject: string, among?: ReadOptions['among']): VersionRow[] {
    const rows = this.bySubject.get(subject).filter((row) => isAmong(row, among));
    if (rows.length === 0) throw invalid('SUBJECT_NOT_FOUND', `Subject ${quoted(subject)} not found`);
    return rows;
  }

  version(subject: string, version: VersionRef, among?: ReadOptions['among']): VersionRow {
    const rows = this.versionsOf(subject, among);
    const row = version === 'latest' ? rows.at(-1) : rows.find((each) => each.version === version);
    if (!row) throw invalid('VERSION_NOT_FOUND', `Version ${version} of the subject ${quoted(subject)} not found`);
    return row;
  }

  schemaOf({ schemaId }: VersionRow): SchemaRow {
    return present(this.metadata.view.schemas.get(schemaId), 'the schema of a version');
  }

  compatibilityOf(subject: string): Compatibility {
    const { subjects } = this.metadata.view;
    return subjects.get(subject)?.compatibility ?? subjects.get(GLOBAL)?.compatibility ?? 'BACKWARD';
  }

  normalizes(subject: string): boolean {
    const { subjects } = this.metadata.view;
    return subjects.get(subject)?.normalize ?? subjects.get(GLOBAL)?.normalize ?? false;
  }

  modeOf(subject: string): RegistryMode {
    const { subjects } = this.metadata.view;
    const global = subjects.get(GLOBAL)?.mode ?? 'READWRITE';
    return global === 'READONLY_OVERRIDE' ? global : (subjects.get(subject)?.mode ?? global);
  }

  requireWritable(subject: string): void {
    if (!this.modeOf(subject).startsWith('READONLY')) return;
    const what = subject === GLOBAL ? 'The registry' : `The subject ${quoted(subject)}`;
    throw invalid('OPERATION_NOT_PERMITTED', `${what} is in read-only mode`);
  }

  /** The version that a reference names, where -1 is the latest. It may be soft-deleted. */
  referred({ subject, version }: SchemaReference): VersionRow {
    const row =
      version === -1
        ? this.bySubject.get(subject).findLast(({ deleted }) => !deleted)
        : this.metadata.view.versions.get(versionId(subject, version));
    if (row) return row;
    throw invalid(
      'INVALID_SCHEMA',
      `Invalid schema: it refers to version ${version} of ${quoted(subject)}, which does not exist`,
    );
  }

  /** A schema with the text of all that it refers to. References lead only to older rows, so they form no circle. */
  sourceOf({ schemaType, text, links }: { schemaType: SchemaType; text: string; links: SchemaReference[] }): Source {
    const dependencies: Source['dependencies'] = [];
    const seen = new Set<string>();
    let sizeBytes = text.length;
    const add = (reference: SchemaReference): void => {
      const row = this.referred(reference);
      const key = `${row.schemaId} ${reference.name}`;
      if (seen.has(key)) return;
      if (seen.add(key).size > MAX_LINKED_SCHEMAS || (sizeBytes += row.sizeBytes) > MAX_LINKED_BYTES) {
        const limits = `${MAX_LINKED_SCHEMAS} schemas or ${MAX_LINKED_BYTES / MiB} MiB`;
        throw invalid('SCHEMA_TOO_LARGE', `The schema's references come to more than ${limits}`);
      }
      const schema = this.schemaOf(row);
      if (schema.schemaType !== schemaType) {
        throw invalid(
          'INVALID_SCHEMA',
          `Invalid schema: ${quoted(row.subject)} is ${schema.schemaType}, not ${schemaType}`,
        );
      }
      schema.links.forEach(add);
      dependencies.push({ name: reference.name, text: schema.text });
    };
    links.forEach(add);
    return { schemaType, text, dependencies };
  }

  private replace(before: VersionRow | undefined, after: VersionRow | undefined): void {
    for (const index of [this.bySubject, this.bySchemaId, this.byDigest, this.referrers]) index.replace(before, after);
    this.storedBytes += (after?.sizeBytes ?? 0) - (before?.sizeBytes ?? 0);
  }
}
