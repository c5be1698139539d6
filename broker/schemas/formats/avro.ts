/** Avro, by avsc. */
import avro, { type Type } from 'avsc';
import type { Source } from '../types.ts';
import { resolutionCauses } from './avro-resolution.ts';
import { checkDatum } from './avro-datum.ts';
import { type Compiled, type JsonObject, isObject, minified, parseJson, withSortedKeys } from './format.ts';

/** avsc's own long refuses what a double cannot hold. This one shows such a value as a string. */
const WHOLE_LONG = avro.types.LongType.__with({
  fromBuffer: (bytes: Buffer) => bytes.readBigInt64LE(),
  toBuffer: () => Buffer.alloc(8),
  fromJSON: BigInt,
  toJSON: (value: bigint) => (Number.isSafeInteger(Number(value)) ? Number(value) : String(value)),
  isValid: (value: unknown) => typeof value === 'bigint',
  compare: (a: bigint, b: bigint) => Number(a > b) - Number(a < b),
});

/** The names of each record's fields that have a default. */
const defaulted = new WeakMap<Type, Set<unknown>>();
const withoutDefaults = new WeakSet<object>();

/** Defaults are noted and not checked: schemas in use have some, such as null for ["string", "null"], that avsc refuses. */
function typeHook(schema: unknown, options: Partial<avro.ForSchemaOptions>): Type | undefined {
  if (schema === 'long' || (isObject(schema) && schema.type === 'long')) return WHOLE_LONG;
  if (!isObject(schema) || !Array.isArray(schema.fields) || withoutDefaults.has(schema)) return undefined;
  const fields = schema.fields as JsonObject[];
  const bare = { ...schema, fields: fields.map((field) => ({ ...field, default: undefined })) };
  withoutDefaults.add(bare);
  const type = avro.Type.forSchema(bare as avro.Schema, options);
  defaulted.set(type, new Set(fields.filter((field) => 'default' in field).map((field) => field.name)));
  return type;
}

class AvroSchema implements Compiled {
  readonly text: string;
  readonly exactForm: string;
  readonly normalForm: string;
  private readonly type: Type;

  constructor({ text, dependencies }: Source) {
    const registry = Object.create(null) as Record<string, Type>;
    const build = (schema: unknown): Type =>
      avro.Type.forSchema(schema as avro.Schema, {
        registry,
        typeHook,
        wrapUnions: true,
        noAnonymousTypes: true,
        omitRecordMethods: true,
      });
    for (const each of new Set(dependencies.map((dependency) => dependency.text))) build(parseJson(each));
    const schema = parseJson(text);
    this.type = build(schema);
    // Clients write a primitive both as "string" and as {"type": "string"}.
    const isBare = isObject(schema) && Object.keys(schema).length === 1 && typeof schema.type === 'string';
    this.text = this.exactForm = isBare ? JSON.stringify(schema.type) : minified(text);
    this.normalForm = isBare ? this.text : withSortedKeys(schema);
  }

  causesAgainst(writer: this): string[] {
    return resolutionCauses(this.type, writer.type, (record, field) => defaulted.get(record)?.has(field) ?? false);
  }

  check(payload: Buffer): void {
    checkDatum(this.type, payload);
  }

  decode(payload: Buffer): string {
    return this.type.toString(this.type.fromBuffer(payload));
  }
}

export function compile(source: Source): Compiled {
  return new AvroSchema(source);
}
