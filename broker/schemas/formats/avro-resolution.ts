/** The Avro specification's schema resolution, as a list of what fails. avsc's resolver stops at the first, with no place. */
import type { Type, types } from 'avsc';
import { PairMemo } from './format.ts';

/** What each type can read besides itself. */
const PROMOTIONS: Record<string, string[]> = {
  long: ['int'],
  float: ['int', 'long'],
  double: ['int', 'long', 'float'],
  string: ['bytes'],
  bytes: ['string'],
};

const KINDS: Record<string, string> = { 'abstract:long': 'long', 'union:wrapped': 'union', error: 'record' };

export function kindOfType(type: Type): string {
  return KINDS[type.typeName] ?? type.typeName;
}

function inWords(type: Type): string {
  return kindOfType(type) === 'union'
    ? `[${(type as types.WrappedUnionType).types.map(inWords).join(', ')}]`
    : (type.name ?? kindOfType(type));
}

function namesMatch(reader: Type, writer: Type): boolean {
  const [own, other] = [reader, writer].map(({ name }) => name?.split('.').at(-1));
  return own === other || (reader.aliases?.includes(writer.name ?? '') ?? false);
}

export function resolutionCauses(
  readerRoot: Type,
  writerRoot: Type,
  hasDefault: (record: Type, field: string) => boolean,
): string[] {
  const memo = new PairMemo<Type>();

  function ofRecords(reader: types.RecordType, writer: types.RecordType): string[] {
    const written = new Map(writer.fields.map((field) => [field.name, field]));
    return reader.fields.flatMap(({ name, aliases, type }) => {
      const place = `the field ${reader.name}.${name}`;
      const match = [name, ...aliases].map((each) => written.get(each)).find(Boolean);
      if (match) return compare(type, match.type, place);
      if (hasDefault(reader, name)) return [];
      return [`READER_FIELD_MISSING_DEFAULT_VALUE: ${place} has no default, and the writer does not have it`];
    });
  }

  function ofUnion(reader: types.WrappedUnionType, writer: Type, place: string): string[] {
    if (reader.types.some((branch) => compare(branch, writer, place).length === 0)) return [];
    const namesake = reader.types.find((each) => kindOfType(each) === kindOfType(writer) && namesMatch(each, writer));
    if (namesake) return compare(namesake, writer, place);
    return [`MISSING_UNION_BRANCH: ${place} is read as ${inWords(reader)}, and may be written as ${inWords(writer)}`];
  }

  function compare(reader: Type, writer: Type, place: string): string[] {
    const [kind, writerKind] = [kindOfType(reader), kindOfType(writer)];
    if (writerKind === 'union') {
      return (writer as types.WrappedUnionType).types.flatMap((branch) => compare(reader, branch, place));
    }
    if (kind === 'union') return ofUnion(reader as types.WrappedUnionType, writer, place);
    const clash = `${place} is read as ${inWords(reader)}, and written as ${inWords(writer)}`;
    if (kind !== writerKind) return PROMOTIONS[kind]?.includes(writerKind) ? [] : [`TYPE_MISMATCH: ${clash}`];
    if (!namesMatch(reader, writer)) return [`NAME_MISMATCH: ${clash}`];
    switch (kind) {
      case 'record':
        return memo.causes(reader, writer, () => ofRecords(reader as types.RecordType, writer as types.RecordType));
      case 'array':
        return compare((reader as types.ArrayType).itemsType, (writer as types.ArrayType).itemsType, place);
      case 'map':
        return compare(
          (reader as types.MapType).valuesType as Type,
          (writer as types.MapType).valuesType as Type,
          place,
        );
      case 'fixed': {
        const [size, writerSize] = [reader, writer].map((type) => (type as types.FixedType).size);
        return size === writerSize ? [] : [`FIXED_SIZE_MISMATCH: ${place} is read as ${size} bytes, not ${writerSize}`];
      }
      case 'enum': {
        const { symbols, default: fallback } = reader as types.EnumType & { default?: string };
        const known = new Set(symbols);
        const missing = (writer as types.EnumType).symbols.filter((symbol) => !known.has(symbol));
        if (missing.length === 0 || fallback !== undefined) return [];
        return [`MISSING_ENUM_SYMBOLS: the reader's ${reader.name} has no default and lacks ${missing.join(', ')}`];
      }
      default:
        return [];
    }
  }

  return compare(readerRoot, writerRoot, 'the root');
}
