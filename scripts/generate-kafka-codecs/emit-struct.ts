/** The type, reader and writer of one struct. In the emitted code, `r` reads, `w` writes, `m` is the struct and `v` the version. */
import { type Field, type Struct, type Versions, intersect, isEmpty } from './schema.ts';

/** The versions in which the code at hand runs, and those of its message that are flexible. */
export interface Scope {
  versions: Versions;
  flexibleVersions: Versions;
}

const NON_NUMBERS: Record<string, { type: string; empty: string }> = {
  bool: { type: 'boolean', empty: 'false' },
  string: { type: 'string', empty: "''" },
  uuid: { type: 'string', empty: 'ZERO_UUID' },
  bytes: { type: 'Buffer', empty: 'NO_BYTES' },
  records: { type: 'Buffer', empty: 'NO_BYTES' },
};
/** The types that have a length, by the ending of their Reader and Writer methods. */
const SIZED: Record<string, string> = { string: 'String', bytes: 'Bytes', records: 'Bytes' };

const indent = (lines: string[]): string[] => lines.map((line) => `  ${line}`);

export function narrow(scope: Scope, versions: Versions): Scope {
  return { ...scope, versions: intersect(scope.versions, versions) };
}

/** The test for `v` being one of `wanted`, or its outcome where the scope settles that. */
function test({ versions }: Scope, wanted: Versions): string | boolean {
  if (isEmpty(intersect(versions, wanted))) return false;
  const bounds = [];
  if (wanted.min > versions.min) bounds.push(`v >= ${wanted.min}`);
  if (wanted.max < versions.max) bounds.push(`v <= ${wanted.max}`);
  return bounds.length === 0 || bounds.join(' && ');
}

function choose(scope: Scope, wanted: Versions, then: string, otherwise: string): string {
  const condition = test(scope, wanted);
  if (condition === true || then === otherwise) return then;
  return condition === false ? otherwise : `(${condition} ? ${then} : ${otherwise})`;
}

function when(condition: string | boolean, lines: string[]): string[] {
  if (typeof condition === 'boolean') return condition ? lines : [];
  return lines.length === 1 ? [`if (${condition}) ${lines[0]}`] : [`if (${condition}) {`, ...indent(lines), '}'];
}

function ifFlexible(scope: Scope, compact: string, classic: string): string {
  return choose(scope, scope.flexibleVersions, compact, classic);
}

function isNullable(field: Field): boolean {
  return !isEmpty(field.nullableVersions);
}

function typeOf(field: Field): string {
  const element = typeof field.type === 'string' ? (NON_NUMBERS[field.type]?.type ?? 'number') : field.type.name;
  return element + (field.isArray ? '[]' : '') + (isNullable(field) ? ' | null' : '');
}

function emptyOf({ type, isArray }: Field): string {
  if (isArray) return '[]';
  if (typeof type === 'string') return NON_NUMBERS[type]?.empty ?? '0';
  return `{ ${type.fields.map((field) => `${field.name}: ${defaultOf(field)}`).join(', ')} }`;
}

function defaultOf(field: Field): string {
  if (!field.default) return emptyOf(field);
  if (field.default === 'null' || field.type === 'bool') return field.default;
  if (field.type === 'string') return JSON.stringify(field.default);
  return Number(field.default) === 2 ** 63 ? '2 ** 63' : field.default;
}

function readOne(scope: Scope, type: Field['type'], nullable: '' | 'Nullable' = ''): string {
  if (typeof type !== 'string')
    return nullable ? `(r.int8() < 0 ? null : read${type.name}(r, v))` : `read${type.name}(r, v)`;
  if (!SIZED[type]) return `r.${type}()`;
  const classic = nullable ? `nullable${SIZED[type]}` : SIZED[type].toLowerCase();
  return ifFlexible(scope, `r.compact${nullable}${SIZED[type]}()`, `r.${classic}()`);
}

function readValue(scope: Scope, { type, isArray, nullableVersions }: Field): string {
  if (!isArray) return choose(scope, nullableVersions, readOne(scope, type, 'Nullable'), readOne(scope, type));
  const count = ifFlexible(scope, 'r.uvarint() - 1', 'r.int32()');
  const each = typeof type === 'string' ? `() => ${readOne(scope, type)}` : `read${type.name}, v`;
  return choose(scope, nullableVersions, `r.nullableElements(${count}, ${each})`, `r.elements(${count}, ${each})`);
}

function emitReader(scope: Scope, { name, fields }: Struct): string[] {
  const properties = fields.map((field) => {
    const read = choose(scope, field.versions, readValue(narrow(scope, field.versions), field), defaultOf(field));
    return `${field.name}: ${field.tag === undefined ? read : defaultOf(field)},`;
  });
  const known = taggedFields(scope, fields).flatMap((field) => {
    const condition = [`tag === ${field.tag}`, test(narrow(scope, scope.flexibleVersions), field.versions)];
    const read = `m.${field.name} = ${readValue(narrow(scope, field.versions), field)};`;
    return when(condition.filter((part) => part !== true).join(' && '), [read]);
  });
  const tags = known.length === 0 ? ['r.skipTags();'] : ['readTags(r, (tag) => {', ...indent(known), '});'];
  const body = [
    `const m: ${name} = {`,
    ...indent(properties),
    '};',
    ...when(test(scope, scope.flexibleVersions), tags),
  ];
  return emitFunction(`read${name}`, ['r: Reader', 'v: number'], name, [...body, 'return m;']);
}

function writeOne(scope: Scope, type: Field['type'], value: string): string {
  if (typeof type !== 'string') return `write${type.name}(w, ${value}, v);`;
  if (!SIZED[type]) return `w.${type.replace('uint', 'int')}(${value});`;
  return branch(scope, `w.compact${SIZED[type]}(${value});`, `w.${SIZED[type].toLowerCase()}(${value});`);
}

function branch(scope: Scope, compact: string, classic: string): string {
  const condition = test(scope, scope.flexibleVersions);
  if (typeof condition === 'boolean') return condition ? compact : classic;
  return `if (${condition}) ${compact} else ${classic}`;
}

function writeValue(scope: Scope, field: Field): string[] {
  const { type, isArray } = field;
  const given = `m.${field.name}`;
  const isStruct = typeof type !== 'string' && !isArray;
  const empty = isStruct ? '{}' : emptyOf(field);
  const mayBeNull = test(scope, field.nullableVersions) !== false;
  const fallback = defaultOf(field) === 'null' || isStruct ? empty : defaultOf(field);
  const orNull = defaultOf(field) === 'null' ? `${given} ?? null` : `${given} === undefined ? ${fallback} : ${given}`;
  const value = choose(scope, field.nullableVersions, `(${orNull})`, `${given} ?? ${fallback}`);
  if (!isArray && !(isStruct && mayBeNull)) return [writeOne(scope, type, value)];

  const local = `const ${field.name} = ${value};`;
  if (isStruct)
    return [local, `w.int8(${field.name} ? 1 : -1);`, ...when(field.name, [writeOne(scope, type, field.name)])];
  const count = mayBeNull ? `(${field.name}?.length ?? -1)` : `${field.name}.length`;
  return [
    local,
    branch(scope, `w.uvarint(${count} + 1);`, `w.int32(${count});`),
    `for (const element of ${field.name}${mayBeNull ? ' ?? []' : ''}) ${writeOne(scope, type, 'element')}`,
  ];
}

/** A tagged field is sent only when this holds. */
function differsFromDefault(field: Field, owner: string): string {
  const value = `${owner}.${field.name}`;
  const fallback = defaultOf(field);
  if (fallback === 'null') return `(${value} ?? null) !== null`;
  if (field.isArray || fallback === 'NO_BYTES') return `(${value}?.length ?? 0) > 0`;
  if (typeof field.type === 'string') return `(${value} ?? ${fallback}) !== ${fallback}`;
  return `(${field.type.fields.map((inner) => differsFromDefault(inner, `${value}?`)).join(' || ')})`;
}

function taggedFields(scope: Scope, fields: Field[]): Field[] {
  const tagged = fields.filter((field) => field.tag !== undefined && test(scope, field.versions) !== false);
  return tagged.sort((a, b) => a.tag! - b.tag!);
}

function emitWriter(scope: Scope, { name, fields }: Struct): string[] {
  const plain = fields
    .filter((field) => field.tag === undefined)
    .flatMap((field) => when(test(scope, field.versions), writeValue(narrow(scope, field.versions), field)));
  const known = taggedFields(scope, fields).flatMap((field) => {
    const condition = [test(narrow(scope, scope.flexibleVersions), field.versions), differsFromDefault(field, 'm')];
    const write = [`const w = tags.add(${field.tag});`, ...writeValue(narrow(scope, field.versions), field)];
    return when(condition.filter((part) => part !== true).join(' && '), write);
  });
  const tags = known.length === 0 ? ['w.int8(0);'] : ['const tags = new Tags();', ...known, 'tags.writeTo(w);'];
  const body = [...plain, ...when(test(scope, scope.flexibleVersions), tags)];
  return emitFunction(`write${name}`, ['w: Writer', `m: Outgoing<${name}>`, 'v: number'], 'void', body);
}

function emitFunction(name: string, parameters: string[], returns: string, body: string[]): string[] {
  const isUsed = (parameter: string): boolean => body.some((line) => new RegExp(`\\b${parameter[0]}\\b`).test(line));
  const list = parameters.map((parameter) => (isUsed(parameter) ? parameter : `_${parameter}`));
  return [`function ${name}(${list.join(', ')}): ${returns} {`, ...indent(body), '}'];
}

function emitType(scope: Scope, { name, fields }: Struct): string[] {
  if (fields.length === 0) return [`export type ${name} = Record<string, never>;`];
  const properties = fields.map((field) => {
    const { min, max } = field.versions;
    const facts = test(scope, field.versions) === true ? [] : [max === Infinity ? `v${min}+` : `v${min}-${max}`];
    if (field.default) facts.push(`default ${defaultOf(field)}`);
    return `${field.name}: ${typeOf(field)};${facts.length > 0 ? ` // ${facts.join(', ')}` : ''}`;
  });
  return [`export interface ${name} {`, ...indent(properties), '}'];
}

export function emitStruct(scope: Scope, struct: Struct): { type: string; codec: string } {
  return {
    type: emitType(scope, struct).join('\n'),
    codec: [...emitReader(scope, struct), '', ...emitWriter(scope, struct)].join('\n'),
  };
}
