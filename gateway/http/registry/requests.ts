/** Reading the Confluent REST API's paths, queries and bodies. */
import { MAX_NUMBER } from '#broker/schemas/limits';
import {
  type Deletion,
  type ReadOptions,
  type Registration,
  SCHEMA_TYPES,
  type VersionRef,
} from '#broker/schemas/types';
import type { SchemaReference } from '#metadata/rows';
import { invalid } from '#runtime/errors';
import { HttpError } from '../errors.ts';
import type { HttpRequest } from '../routes.ts';

type Fields = Record<string, unknown>;
interface Kinds {
  string: string;
  number: number;
  boolean: boolean;
}

function fieldsOf(value: unknown, what: string): Fields {
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value as Fields;
  throw new HttpError(422, `${what} must be a JSON object`);
}

export async function bodyOf(request: HttpRequest): Promise<Fields> {
  return fieldsOf(await request.json(), 'the body');
}

/** Null counts as absent. */
export function field<Kind extends keyof Kinds>(fields: Fields, name: string, kind: Kind): Kinds[Kind] | undefined {
  const value = fields[name] ?? undefined;
  if (value !== undefined && typeof value !== kind) throw new HttpError(422, `"${name}" must be a ${kind}`);
  return value as Kinds[Kind] | undefined;
}

/** Python's client writes `True`. */
export function flag({ query }: HttpRequest, name: string): boolean {
  return query.get(name)?.toLowerCase() === 'true';
}

export function pageOf({ query }: HttpRequest): { offset: number; limit: number } {
  const count = (name: string, fallback: number): number => {
    const text = query.get(name) ?? '-1';
    if (!/^-?\d+$/.test(text)) throw new HttpError(400, `${name} must be a whole number`);
    return Number(text) < 0 ? fallback : Number(text);
  };
  return { offset: count('offset', 0), limit: count('limit', Infinity) };
}

export function readOptionsOf(request: HttpRequest): ReadOptions {
  const among = flag(request, 'deletedOnly') ? 'deleted' : flag(request, 'deleted') ? 'all' : 'live';
  return { among, format: request.query.get('format') === 'serialized' ? 'serialized' : undefined };
}

export function deletionOf(request: HttpRequest): Deletion {
  return flag(request, 'permanent') ? 'permanent' : 'soft';
}

function isNumbering(value: number): boolean {
  return Number.isInteger(value) && value >= 1 && value <= MAX_NUMBER;
}

export function versionOf({ params: { version = '' } }: HttpRequest): VersionRef {
  if (version === 'latest' || version === '-1') return 'latest';
  if (/^\d+$/.test(version) && isNumbering(Number(version))) return Number(version);
  throw invalid('INVALID_VERSION', `A version is "latest" or a number from 1 to ${MAX_NUMBER}`);
}

export function idOf({ params: { id = '' } }: HttpRequest): number {
  if (!/^\d{1,10}$/.test(id)) throw invalid('SCHEMA_NOT_FOUND', 'A schema id is a number');
  return Number(id);
}

function referenceOf(value: unknown): SchemaReference {
  const fields = fieldsOf(value, 'a reference');
  const [name, subject] = [field(fields, 'name', 'string'), field(fields, 'subject', 'string')];
  const version = field(fields, 'version', 'number');
  if (name && subject && version !== undefined) return { name, subject, version };
  throw invalid('INVALID_SCHEMA', 'A reference needs a name, a subject and a version');
}

/** Java's client sends 0 and -1 for "none". */
function numbering(fields: Fields, name: string): number | undefined {
  const value = field(fields, name, 'number');
  if (value === undefined || value === 0 || value === -1) return undefined;
  if (!isNumbering(value)) throw new HttpError(422, `"${name}" must be a whole number from 1 to ${MAX_NUMBER}`);
  return value;
}

export async function schemaOf(request: HttpRequest): Promise<Registration> {
  const body = await bodyOf(request);
  const { schema: text, metadata, ruleSet } = body;
  const references = body.references ?? [];
  const schemaType = SCHEMA_TYPES.find((type) => type === (field(body, 'schemaType', 'string') ?? 'AVRO'));
  if (!schemaType) throw invalid('INVALID_SCHEMA', `"schemaType" must be one of ${SCHEMA_TYPES.join(', ')}`);
  if (typeof text !== 'string' || text.trim() === '') {
    throw invalid('INVALID_SCHEMA', '"schema" must be a string that holds the schema');
  }
  if (!Array.isArray(references)) throw invalid('INVALID_SCHEMA', '"references" must be a list');
  return {
    schemaType,
    text,
    references: references.map(referenceOf),
    annotations: Object.fromEntries(Object.entries({ metadata, ruleSet }).filter(([, value]) => value)),
    normalize: flag(request, 'normalize'),
    id: numbering(body, 'id'),
    version: numbering(body, 'version'),
  };
}
