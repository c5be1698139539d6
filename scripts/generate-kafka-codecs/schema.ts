/** Turns Kafka's JSON message schemas into the model that the emitters work from. */

interface SchemaField {
  name: string;
  type: string;
  versions: string;
  nullableVersions?: string;
  tag?: number | string;
  default?: string | number | boolean;
  fields?: SchemaField[];
}

export interface Schema {
  name: string;
  type: string;
  apiKey?: number;
  listeners?: string[];
  validVersions: string;
  flexibleVersions: string;
  latestVersionUnstable?: boolean;
  fields: SchemaField[];
  commonStructs?: { name: string; fields: SchemaField[] }[];
}

/** Inclusive. Empty when `min` is above `max`. */
export interface Versions {
  min: number;
  max: number;
}

export interface Field {
  name: string;
  /** Of the elements, for an array. */
  type: string | Struct;
  isArray: boolean;
  versions: Versions;
  nullableVersions: Versions;
  tag: number | undefined;
  default: string | undefined;
}

export interface Struct {
  name: string;
  fields: Field[];
}

export interface Message extends Struct {
  versions: Versions;
  flexibleVersions: Versions;
}

export function intersect(a: Versions, b: Versions): Versions {
  return { min: Math.max(a.min, b.min), max: Math.min(a.max, b.max) };
}

export function isEmpty({ min, max }: Versions): boolean {
  return min > max;
}

export function lowerFirst(name: string): string {
  return name[0]!.toLowerCase() + name.slice(1);
}

function parseVersions(text = 'none'): Versions {
  if (text === 'none') return { min: Infinity, max: -1 };
  const [, min, open, max] = /^(\d+)(?:(\+)|-(\d+))?$/.exec(text)!;
  return { min: Number(min), max: open ? Infinity : Number(max ?? min) };
}

/** Puts back, each in its old place, the fields that went with the versions below `firstKept`. */
function restoreFields(fields: SchemaField[], oldFields: SchemaField[], firstKept: number): SchemaField[] {
  const restored = [...fields];
  let place = 0;
  for (const old of oldFields) {
    const index = restored.findIndex((field) => field.name === old.name);
    if (index >= 0) {
      const field = restored[index]!;
      if (field.fields)
        restored[index] = { ...field, fields: restoreFields(field.fields, old.fields ?? [], firstKept) };
      place = index + 1;
    } else if (parseVersions(old.versions).max < firstKept) {
      restored.splice(place++, 0, old);
    }
  }
  return restored;
}

/** `old`, the same message in an earlier release, supplies the versions that have been dropped since. */
export function toMessage(schema: Schema, old: Schema | undefined): Message {
  const current = parseVersions(schema.validVersions);
  const versions = { min: old ? parseVersions(old.validVersions).min : current.min, max: current.max };
  const structs = new Map<string, Struct>();

  function toStruct(name: string, ownFields: SchemaField[] | undefined): Struct {
    const fields = ownFields ?? schema.commonStructs!.find((struct) => struct.name === name)!.fields;
    if (!structs.has(name)) {
      const used = fields.map(toField).filter((field) => !isEmpty(intersect(field.versions, versions)));
      structs.set(name, { name, fields: used });
    }
    return structs.get(name)!;
  }

  function toField(field: SchemaField): Field {
    const type = field.type.replace('[]', '');
    return {
      name: lowerFirst(field.name),
      type: /^[A-Z]/.test(type) ? toStruct(type, field.fields) : type,
      isArray: field.type.startsWith('[]'),
      versions: parseVersions(field.versions),
      nullableVersions: parseVersions(field.nullableVersions),
      tag: field.tag === undefined ? undefined : Number(field.tag),
      default: field.default?.toString(),
    };
  }

  const root = toStruct(schema.name, restoreFields(schema.fields, old?.fields ?? [], current.min));
  return { ...root, versions, flexibleVersions: parseVersions(schema.flexibleVersions) };
}
