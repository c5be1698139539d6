/**
 * Whether a reader's JSON schema accepts every document that a writer's does. That cannot be decided in general, so a
 * change that is not seen to be safe is refused. As in Confluent's registry, a newly required property passes if it has a
 * default, and the branches of `oneOf` are taken not to overlap.
 */
import { type JsonObject, PairMemo, isObject, withSortedKeys } from './format.ts';
import type { SchemaDocuments } from './json-documents.ts';

const ANYTHING: JsonObject = {};
const ALL_TYPES = ['null', 'boolean', 'object', 'array', 'number', 'string'];
/** Keywords with the type that they bind. */
const CEILINGS = { maxLength: 'string', maxItems: 'array', maxProperties: 'object' };
const FLOORS = { minLength: 'string', minItems: 'array', minProperties: 'object' };
/** The reader may have these only as the writer has them. */
const OPAQUE = [
  ...['pattern', 'not', 'if', 'then', 'else', 'contains', 'minContains', 'maxContains', 'propertyNames'],
  ...['dependencies', 'dependentRequired', 'dependentSchemas', 'unevaluatedProperties', 'unevaluatedItems'],
  ...['$dynamicRef', '$recursiveRef'],
];

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

function entriesOf(value: unknown): Map<string, unknown> {
  return new Map(isObject(value) ? Object.entries(value) : []);
}

function valuesOf(schema: JsonObject): unknown[] | undefined {
  return 'const' in schema ? [schema.const] : (schema.enum as unknown[] | undefined);
}

function typeOfValue(value: unknown): string {
  if (value === null) return 'null';
  return Array.isArray(value) ? 'array' : Number.isInteger(value) ? 'integer' : typeof value;
}

function typesOf(schema: JsonObject): string[] {
  if (schema.type === undefined) return [...new Set(valuesOf(schema)?.map(typeOfValue) ?? ALL_TYPES)];
  return [schema.type as string | string[], schema.nullable === true ? ['null'] : []].flat();
}

/** The upper bound of numbers times `sign`, and whether it is left out. Draft 4 says the latter with a boolean. */
function boundOf(schema: JsonObject, sign: 1 | -1): [number, boolean] {
  const [closed, open] =
    sign === 1 ? [schema.maximum, schema.exclusiveMaximum] : [schema.minimum, schema.exclusiveMinimum];
  const limit = typeof closed === 'number' ? closed * sign : Infinity;
  return typeof open === 'number' && open * sign <= limit ? [open * sign, true] : [limit, open === true];
}

function itemsOf({ prefixItems, items, additionalItems }: JsonObject): { first: unknown[]; rest: unknown } {
  return Array.isArray(items) ? { first: items, rest: additionalItems } : { first: listOf(prefixItems), rest: items };
}

class Inclusion {
  private readonly memo = new PairMemo<unknown>();

  constructor(
    private readonly readers: SchemaDocuments,
    private readonly writers: SchemaDocuments,
    private readonly matches: (pattern: string, text: string) => boolean,
  ) {}

  compare(reader: unknown, writer: unknown, place: string): string[] {
    if (writer === false || reader === undefined || reader === true) return [];
    if (!isObject(reader)) return [`SCHEMA_NARROWED: the reader accepts nothing at ${place}`];
    const written = isObject(writer) ? writer : ANYTHING;
    return this.memo.causes(reader, written, () => this.ofSchemas(reader, written, place));
  }

  private ofSchemas(reader: JsonObject, writer: JsonObject, place: string): string[] {
    const readerParts = this.partsOf(reader, this.readers);
    const writerParts = this.partsOf(writer, this.writers);
    if (readerParts.includes(undefined)) return [`REFERENCE_UNKNOWN: the $ref at ${place} cannot be followed`];
    const causes = readerParts.flatMap((part) => this.compare(part, writer, place));
    const own = [...this.ofChoices(reader, writer, place), ...this.ofKeywords(reader, writer, place)];
    if (causes.length + own.length === 0) return [];

    // What the writer writes also fits each of its parts, and one of its branches.
    const branches = listOf(writer.oneOf ?? writer.anyOf);
    const ways = writerParts.map((part) => this.compare(reader, part, place));
    if (branches.length > 0) ways.push(branches.flatMap((branch) => this.compare(reader, branch, place)));
    if (ways.some((way) => way.length === 0)) return [];
    return ways.length === 1 && writer.type === undefined ? ways[0]! : [...causes, ...own];
  }

  /** The schemas that a document must fit besides this one's own keywords. */
  private partsOf(schema: JsonObject, documents: SchemaDocuments): unknown[] {
    return [...(typeof schema.$ref === 'string' ? [documents.target(schema)] : []), ...listOf(schema.allOf)];
  }

  private ofChoices(reader: JsonObject, writer: JsonObject, place: string): string[] {
    return ['oneOf', 'anyOf'].flatMap((keyword) => {
      const choices = listOf(reader[keyword]);
      const fits = (written: unknown): boolean =>
        choices.some((choice) => this.compare(choice, written, place).length === 0);
      if (choices.length === 0 || fits(writer)) return [];
      const types = listOf(writer.type).map((type) => ({ ...writer, type }));
      const branches = listOf(writer[keyword] ?? writer.oneOf ?? writer.anyOf ?? types);
      if (branches.length > 0 && branches.every(fits)) return [];
      return [`COMBINED_TYPE_SUBSCHEMAS_CHANGED: no branch of ${place}/${keyword} accepts all that is written there`];
    });
  }

  private ofKeywords(reader: JsonObject, writer: JsonObject, place: string): string[] {
    const causes: string[] = [];
    const narrowed = (keyword: string): void => {
      const code = keyword.replace(/[A-Z]/g, '_$&').replace('$', '').toUpperCase();
      causes.push(`${code}_NARROWED: the reader's ${keyword} at ${place} may refuse what the writer allows`);
    };
    const [accepted, written] = [typesOf(reader), typesOf(writer)];
    if (!written.every((type) => accepted.includes(type) || (type === 'integer' && accepted.includes('number')))) {
      return [`TYPE_CHANGED: ${place} is read as ${accepted.join(' or ')}, and written as ${written.join(' or ')}`];
    }
    const allowed = valuesOf(reader) && new Set(valuesOf(reader)!.map(withSortedKeys));
    if (allowed && !valuesOf(writer)?.every((value) => allowed.has(withSortedKeys(value)))) narrowed('enum');
    for (const [keyword, type] of Object.entries(CEILINGS)) {
      if (written.includes(type) && Number(reader[keyword]) < Number(writer[keyword] ?? Infinity)) narrowed(keyword);
    }
    for (const [keyword, type] of Object.entries(FLOORS)) {
      if (written.includes(type) && Number(reader[keyword]) > Number(writer[keyword] ?? 0)) narrowed(keyword);
    }
    for (const keyword of OPAQUE) {
      if (keyword in reader && this.readers.expanded(reader[keyword]) !== this.writers.expanded(writer[keyword]))
        narrowed(keyword);
    }
    if (written.includes('number') || written.includes('integer')) {
      for (const sign of [1, -1] as const) {
        const [[limit, isOpen], [writerLimit, isWriterOpen]] = [boundOf(reader, sign), boundOf(writer, sign)];
        const isTighter = limit < writerLimit || (limit === writerLimit && isOpen && !isWriterOpen);
        if (isTighter) narrowed(sign === 1 ? 'maximum' : 'minimum');
      }
      const steps = Number(writer.multipleOf) / Number(reader.multipleOf);
      if ('multipleOf' in reader && !(Math.abs(steps - Math.round(steps)) < 1e-9 && steps > 0.5))
        narrowed('multipleOf');
    }
    if (written.includes('array')) {
      if (reader.uniqueItems === true && writer.uniqueItems !== true) narrowed('uniqueItems');
      causes.push(...this.ofItems(reader, writer, place));
    }
    return written.includes('object') ? [...causes, ...this.ofProperties(reader, writer, place)] : causes;
  }

  private ofItems(reader: JsonObject, writer: JsonObject, place: string): string[] {
    const [read, written] = [itemsOf(reader), itemsOf(writer)];
    const length = Math.max(read.first.length, written.first.length);
    return Array.from({ length: length + 1 }, (_, at) =>
      this.compare(read.first[at] ?? read.rest, written.first[at] ?? written.rest, `${place}/items`),
    ).flat();
  }

  private ofProperties(reader: JsonObject, writer: JsonObject, place: string): string[] {
    const [read, written] = [entriesOf(reader.properties), entriesOf(writer.properties)];
    const [readPatterns, writtenPatterns] = [entriesOf(reader.patternProperties), entriesOf(writer.patternProperties)];
    const schemasOf = (name: string, own: unknown, patterns: Map<string, unknown>, rest: unknown): unknown[] => {
      const all = [...patterns].filter(([pattern]) => this.matches(pattern, name)).map(([, schema]) => schema);
      return own === undefined ? (all.length > 0 ? all : [rest]) : [own, ...all];
    };
    const causes: string[] = [];
    for (const name of new Set([...read.keys(), ...written.keys()])) {
      const at = `${place}/properties/${name}`;
      const [source] = schemasOf(name, written.get(name), writtenPatterns, writer.additionalProperties);
      const targets = schemasOf(name, read.get(name), readPatterns, reader.additionalProperties);
      const found = targets.flatMap((target) => this.compare(target, source, at));
      if (found.length === 0) continue;
      if (!written.has(name) && (source ?? true) === true) {
        causes.push(`PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL: the writer allows anything at ${at}; the reader does not`);
      } else if (!read.has(name) && targets[0] === false) {
        causes.push(`PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL: the reader does not allow ${at}`);
      } else causes.push(...found);
    }
    for (const pattern of new Set([...readPatterns.keys(), ...writtenPatterns.keys()])) {
      const target = readPatterns.get(pattern) ?? reader.additionalProperties;
      const source = writtenPatterns.get(pattern) ?? writer.additionalProperties;
      causes.push(...this.compare(target, source, `${place}/patternProperties/${pattern}`));
    }
    const rest = `${place}/additionalProperties`;
    causes.push(...this.compare(reader.additionalProperties, writer.additionalProperties, rest));
    const required = new Set(listOf(writer.required));
    for (const name of listOf(reader.required) as string[]) {
      if (required.has(name) || entriesOf(read.get(name)).has('default')) continue;
      causes.push(`REQUIRED_ATTRIBUTE_ADDED: the reader requires ${place}/properties/${name}; the writer does not`);
    }
    return causes;
  }
}

export function inclusionCauses(
  reader: SchemaDocuments,
  writer: SchemaDocuments,
  matches: (pattern: string, text: string) => boolean,
): string[] {
  return new Inclusion(reader, writer, matches).compare(reader.root, writer.root, '#');
}
