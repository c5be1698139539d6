/** The schema registry's operations, with the meaning that they have in Confluent's. Any broker serves them all. */
import type { VersionRow } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import type { Access } from '../access/access.ts';
import { CLUSTER } from '../access/model.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { asRefusal, quoted } from '../topics/outcome.ts';
import { candidateOf, findAmong, incompatibilities, rivalsOf } from './candidate.ts';
import { type Catalog, isAmong } from './catalog.ts';
import { deleteSubject, deleteVersion } from './deletion.ts';
import type { Evaluator } from './evaluator.ts';
import { Ground, checkSubject } from './ground.ts';
import { ID_BYTES, schemaIdOf } from './identity.ts';
import { MAX_DECODED_BYTES, MAX_LISTED_BYTES, MAX_LISTED_SCHEMAS } from './limits.ts';
import { RecordChecker } from './record-checker.ts';
import { register } from './registration.ts';
import { RegistrySettings } from './settings.ts';
import type { Decoded, Deletion, ReadOptions, Registration, SchemaInput, SubjectVersion, VersionRef } from './types.ts';

export interface ListQuery extends Pick<ReadOptions, 'among'> {
  prefix?: string;
}

export class Schemas {
  readonly settings: RegistrySettings;
  readonly records: RecordChecker;
  private readonly ground: Ground;
  private readonly catalog: Catalog;

  constructor(
    context: BrokerContext,
    private readonly access: Access,
    evaluator: Evaluator,
  ) {
    this.ground = new Ground(context, access, evaluator);
    this.catalog = this.ground.catalog;
    this.settings = new RegistrySettings(this.ground);
    this.records = new RecordChecker(this.ground);
  }

  /** Those that the principal may read, in order. */
  subjects(principal: Principal, query: ListQuery = {}): Promise<string[]> {
    return this.ground.read(() => this.visibleSubjects(principal, query));
  }

  /** A page of the versions of all subjects that the principal may read. */
  list(
    principal: Principal,
    query: ListQuery & { latestOnly?: boolean; offset?: number; limit?: number },
  ): Promise<SubjectVersion[]> {
    const { among, latestOnly, offset = 0, limit = MAX_LISTED_SCHEMAS } = query;
    return this.ground.read(() => {
      const rows = this.visibleSubjects(principal, query)
        .flatMap((subject) => this.catalog.versionsOf(subject, among).slice(latestOnly ? -1 : 0))
        .slice(offset, offset + Math.min(limit, MAX_LISTED_SCHEMAS));
      if (rows.reduce((sum, row) => sum + row.sizeBytes, 0) > MAX_LISTED_BYTES) {
        throw invalid(
          'INVALID_REQUEST',
          `These schemas come to over ${MAX_LISTED_BYTES / MiB} MiB; give a lower limit`,
        );
      }
      return rows.map((row) => this.describe(row));
    });
  }

  async versions(principal: Principal, subject: string, { among }: ReadOptions = {}): Promise<number[]> {
    this.ground.require(principal, 'read', subject);
    return await this.ground.read(() => this.catalog.versionsOf(subject, among).map(({ version }) => version));
  }

  async version(
    principal: Principal,
    subject: string,
    version: VersionRef,
    options: ReadOptions = {},
  ): Promise<SubjectVersion> {
    this.ground.require(principal, 'read', subject);
    const found = await this.ground.read(() => this.describe(this.catalog.version(subject, version, options.among)));
    return this.formatted(principal, found, options);
  }

  /** The ids of the live schemas that refer to a version. */
  async referrers(principal: Principal, subject: string, version: VersionRef): Promise<number[]> {
    this.ground.require(principal, 'read', subject);
    return await this.ground.read(() => {
      const rows = this.catalog.referrers.get(this.catalog.version(subject, version, 'all').id);
      return [...new Set(rows.filter((row) => isAmong(row)).map(({ schemaId }) => schemaId))].sort((a, b) => a - b);
    });
  }

  /** A schema stays readable by its id until its last version is deleted for good. */
  async schema(principal: Principal, id: number, options: ReadOptions = {}): Promise<SubjectVersion> {
    const look = (): SubjectVersion => this.describe(this.holdersOf(principal, id)[0]!);
    const isAtHand = this.catalog.bySchemaId.get(id).some((row) => this.ground.allows(principal, 'read', row.subject));
    return this.formatted(principal, isAtHand ? look() : await this.ground.read(look), options);
  }

  /** The versions that are this schema. */
  usesOf(
    principal: Principal,
    id: number,
    { among }: ReadOptions = {},
  ): Promise<{ subject: string; version: number }[]> {
    return this.ground.read(() =>
      this.holdersOf(principal, id)
        .filter((row) => isAmong(row, among))
        .map(({ subject, version }) => ({ subject, version })),
    );
  }

  /** The version of the subject that is this schema. */
  async lookUp(
    principal: Principal,
    subject: string,
    input: SchemaInput,
    options: ReadOptions = {},
  ): Promise<SubjectVersion> {
    this.ground.require(principal, 'read', subject);
    await this.ground.read(() => this.catalog.versionsOf(subject, options.among));
    const candidate = await candidateOf(this.ground, principal, subject, input);
    const row = findAmong(this.catalog.versionsOf(subject, options.among), candidate);
    if (!row) throw invalid('SCHEMA_NOT_FOUND', `Schema not found in the subject ${quoted(subject)}`);
    return this.formatted(principal, this.describe(row), options);
  }

  /** Gives the schema's version in the subject, which is a new one unless the subject has it already. */
  async register(principal: Principal, subject: string, input: Registration): Promise<{ id: number; version: number }> {
    this.ground.require(principal, 'register', subject);
    checkSubject(subject);
    const { row, isNew } = await register(this.ground, principal, subject, input);
    const result = { id: row.schemaId, version: row.version };
    if (isNew) this.ground.audit(principal, 'schema.register', subject, result);
    return result;
  }

  /** Why the schema could not follow one version or, without `version`, be registered. Empty if it could. */
  async incompatibilities(
    principal: Principal,
    subject: string,
    input: SchemaInput,
    version?: VersionRef,
  ): Promise<string[]> {
    this.ground.require(principal, 'read', subject);
    const candidate = await candidateOf(this.ground, principal, subject, input);
    const level = this.catalog.compatibilityOf(subject);
    const rivals = rivalsOf(this.catalog.bySubject.get(subject), level);
    // A first version may be tried against `latest`.
    const isOpen = version === undefined || (version === 'latest' && rivals.length === 0);
    return incompatibilities(this.ground, candidate, isOpen ? rivals : [this.catalog.version(subject, version)], level);
  }

  /** Also drops the subject's own settings. Returns the versions. */
  async deleteSubject(principal: Principal, subject: string, deletion: Deletion): Promise<number[]> {
    this.ground.require(principal, 'manage', subject);
    const versions = await this.ground.change((draft) => deleteSubject(draft, this.catalog, subject, deletion));
    this.ground.audit(principal, 'schema.delete', subject, { deletion });
    return versions;
  }

  async deleteVersion(principal: Principal, subject: string, version: VersionRef, deletion: Deletion): Promise<number> {
    this.ground.require(principal, 'manage', subject);
    const deleted = await this.ground.change((draft) =>
      deleteVersion(draft, this.catalog, { subject, version, deletion }),
    );
    this.ground.audit(principal, 'schema.delete', subject, { deletion, version: deleted });
    return deleted;
  }

  /** A record's key or value as JSON. Undefined unless it names a schema that the principal may read. */
  async decode(principal: Principal, bytes: Buffer): Promise<Decoded | undefined> {
    const schemaId = schemaIdOf(bytes);
    if (schemaId === undefined) return undefined;
    const row = this.catalog.bySchemaId
      .get(schemaId)
      .find((each) => this.ground.allows(principal, 'read', each.subject));
    if (!row) return undefined;
    const source = this.catalog.sourceOf(this.catalog.schemaOf(row));
    const head = { schemaId, schemaType: source.schemaType };
    const tooLarge = { ...head, problem: `it is larger than ${MAX_DECODED_BYTES / MiB} MiB` };
    if (bytes.length > MAX_DECODED_BYTES) return tooLarge;
    try {
      const job = { kind: 'decode', digest: row.digest, source, payload: bytes.subarray(ID_BYTES) } as const;
      const json = await this.ground.evaluator.run(principal.name, job);
      return json.length > MAX_DECODED_BYTES ? tooLarge : { ...head, json };
    } catch (error) {
      return { ...head, problem: asRefusal(error).message };
    }
  }

  private visibleSubjects(principal: Principal, { prefix = '', among }: ListQuery): string[] {
    const { bySubject } = this.catalog;
    const isListed = (subject: string): boolean =>
      subject.startsWith(prefix) &&
      bySubject.get(subject).some((row) => isAmong(row, among)) &&
      this.ground.allows(principal, 'read', subject);
    return bySubject.keys().filter(isListed).sort();
  }

  /** The versions with this id that the principal may read. Never empty. */
  private holdersOf(principal: Principal, id: number): readonly VersionRow[] {
    const rows = this.catalog.bySchemaId.get(id);
    if (rows.length === 0) throw invalid('SCHEMA_NOT_FOUND', `Schema ${id} not found`);
    const visible = rows.filter((row) => this.ground.allows(principal, 'read', row.subject));
    if (visible.length === 0) throw this.access.deny(principal, CLUSTER, `read schema ${id}`);
    return visible;
  }

  private describe(row: VersionRow): SubjectVersion {
    const { subject, version, deleted } = row;
    const { links, ...schema } = this.catalog.schemaOf(row);
    return { ...schema, references: links, subject, version, deleted };
  }

  private async formatted(
    principal: Principal,
    found: SubjectVersion,
    { format }: ReadOptions,
  ): Promise<SubjectVersion> {
    if (format !== 'serialized' || found.schemaType !== 'PROTOBUF') return found;
    const source = this.catalog.sourceOf({ ...found, links: found.references });
    return { ...found, text: await this.ground.evaluator.run(principal.name, { kind: 'serialize', source }) };
  }
}
