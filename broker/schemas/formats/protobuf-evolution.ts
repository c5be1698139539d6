/** Whether one Protobuf file reads what another writes. Fields go by number, and messages by name. */
import { type DescField, type DescFile, type DescMessage, ScalarType } from '@bufbuild/protobuf';
import { FieldDescriptorProto_Label as Label } from '@bufbuild/protobuf/wkt';
import { PairMemo } from './format.ts';

/** Types that can be exchanged for each other. */
const FAMILIES = [
  ['int32', 'uint32', 'int64', 'uint64', 'bool', 'enum'],
  ['sint32', 'sint64'],
  ['string', 'bytes'],
  ['fixed32', 'sfixed32'],
  ['fixed64', 'sfixed64'],
];

function valueTypeOf(field: DescField): string {
  if (field.message) return `message ${field.message.typeName}`;
  return field.enum ? 'enum' : ScalarType[field.scalar].toLowerCase();
}

function areAlike(one: string, other: string): boolean {
  return one === other || FAMILIES.some((family) => family.includes(one) && family.includes(other));
}

function keyTypeOf(field: DescField): string {
  return field.fieldKind === 'map' ? ScalarType[field.mapKey].toLowerCase() : '';
}

function inWords(field: DescField): string {
  return field.fieldKind === 'map' ? `map<${keyTypeOf(field)}, ${valueTypeOf(field)}>` : valueTypeOf(field);
}

function byNumber(message: DescMessage): Map<number, DescField> {
  return new Map(message.fields.map((field) => [field.number, field]));
}

function ofOneofs(reader: DescMessage, writer: DescMessage): string[] {
  const [read, written] = [byNumber(reader), byNumber(writer)];
  const merged = reader.oneofs.flatMap(({ name, fields }) => {
    const origins = new Set(fields.flatMap(({ number }) => written.get(number)?.oneof ?? written.get(number) ?? []));
    const cause = `the oneof ${reader.typeName}.${name} joins fields that the writer may set together`;
    return origins.size > 1 ? [`MULTIPLE_FIELDS_MOVED_TO_ONEOF: ${cause}`] : [];
  });
  const removed = writer.oneofs
    .filter((oneof) => reader.oneofs.some(({ name }) => name === oneof.name))
    .flatMap(({ fields }) => fields.filter(({ number }) => !read.has(number)))
    .map(({ name }) => `ONEOF_FIELD_REMOVED: the reader's oneof lacks the field ${writer.typeName}.${name}`);
  return [...merged, ...removed];
}

export function wireCauses(readerFile: DescFile, writerFile: DescFile): string[] {
  const memo = new PairMemo<DescMessage>();

  function ofField(field: DescField, written: DescField | undefined): string[] {
    const place = `the field ${field.parent.typeName}.${field.name} (${field.number})`;
    if (field.proto.label === Label.REQUIRED && written?.proto.label !== Label.REQUIRED) {
      return [`REQUIRED_FIELD_ADDED: the reader requires ${place}; the writer does not`];
    }
    if (!written) return [];
    if (!areAlike(valueTypeOf(field), valueTypeOf(written)) || !areAlike(keyTypeOf(field), keyTypeOf(written))) {
      return [`FIELD_KIND_CHANGED: ${place} is read as ${inWords(field)}, and written as ${inWords(written)}`];
    }
    const isNumeric = !field.message && !areAlike(valueTypeOf(field), 'string');
    if (isNumeric && (field.fieldKind === 'list') !== (written.fieldKind === 'list')) {
      return [`FIELD_NUMERIC_LABEL_CHANGED: ${place} is repeated in only one of the schemas`];
    }
    return field.message ? ofMessages(field.message, written.message!) : [];
  }

  function ofMessages(reader: DescMessage, writer: DescMessage): string[] {
    return memo.causes(reader, writer, () => {
      const [read, written] = [byNumber(reader), byNumber(writer)];
      const dropped = writer.fields.filter(({ number, proto }) => proto.label === Label.REQUIRED && !read.has(number));
      return [
        ...reader.fields.flatMap((field) => ofField(field, written.get(field.number))),
        ...dropped.map(({ name }) => `REQUIRED_FIELD_REMOVED: the reader lacks the field ${writer.typeName}.${name}`),
        ...ofOneofs(reader, writer),
        ...ofScopes(reader.nestedMessages, writer.nestedMessages),
      ];
    });
  }

  function ofScopes(read: readonly DescMessage[], written: readonly DescMessage[]): string[] {
    const byName = new Map(read.map((message) => [message.name, message]));
    return written.flatMap((writer) => {
      const reader = byName.get(writer.name);
      return reader ? ofMessages(reader, writer) : [`MESSAGE_REMOVED: the reader lacks the message ${writer.typeName}`];
    });
  }

  const [own, other] = [readerFile, writerFile].map(({ proto }) => JSON.stringify(proto.package));
  if (own !== other) return [`PACKAGE_CHANGED: the reader's package is ${own}, and the writer's ${other}`];
  return ofScopes(readerFile.messages, writerFile.messages);
}
