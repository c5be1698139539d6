/** Checks bytes against a message type. protobuf-es reads a field as its declared type whatever the wire says. */
import { isUtf8 } from 'node:buffer';
import type { DescMessage } from '@bufbuild/protobuf';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import {
  type DescriptorProto,
  type FieldDescriptorProto,
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as FieldType,
} from '@bufbuild/protobuf/wkt';
import { MAX_RECORD_DEPTH } from '../limits.ts';

const WIRE_TYPES = new Map<FieldType, WireType>([
  ...[FieldType.DOUBLE, FieldType.FIXED64, FieldType.SFIXED64].map((type) => [type, WireType.Bit64] as const),
  ...[FieldType.FLOAT, FieldType.FIXED32, FieldType.SFIXED32].map((type) => [type, WireType.Bit32] as const),
  ...[FieldType.STRING, FieldType.BYTES, FieldType.MESSAGE].map((type) => [type, WireType.LengthDelimited] as const),
]);

/** A message type or a map's entry, ready for looking up numbers. */
interface Shape {
  fields: Map<number, { proto: FieldDescriptorProto; inner?: () => Shape }>;
  required: FieldDescriptorProto[];
}

const shapes = new WeakMap<DescMessage, Shape>();

function entryShape(entry: DescriptorProto, value: DescMessage | undefined): Shape {
  const inner = value && ((): Shape => shapeOf(value));
  return { fields: new Map(entry.field.map((proto) => [proto.number, { proto, inner }])), required: [] };
}

function shapeOf(message: DescMessage): Shape {
  let shape = shapes.get(message);
  if (shape) return shape;
  shape = { fields: new Map(), required: message.proto.field.filter(({ label }) => label === Label.REQUIRED) };
  for (const { proto, fieldKind, message: inner } of message.fields) {
    const entry =
      fieldKind === 'map' && message.proto.nestedType.find(({ name }) => proto.typeName.endsWith(`.${name}`));
    const ofEntry = entry ? entryShape(entry, inner) : undefined;
    shape.fields.set(proto.number, { proto, inner: () => ofEntry ?? shapeOf(inner!) });
  }
  shapes.set(message, shape);
  return shape;
}

function walk({ fields, required }: Shape, bytes: Uint8Array, depth: number): void {
  if (depth > MAX_RECORD_DEPTH) throw new Error(`it is nested more than ${MAX_RECORD_DEPTH} deep`);
  const reader = new BinaryReader(bytes);
  const missing = required.length > 0 ? new Set(required) : undefined;
  while (reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    const { proto, inner } = fields.get(number) ?? {};
    if (!proto) {
      reader.skip(wireType, number);
      continue;
    }
    missing?.delete(proto);
    const expected = WIRE_TYPES.get(proto.type) ?? WireType.Varint;
    if (wireType === expected) {
      if (proto.type === FieldType.MESSAGE) walk(inner!(), reader.bytes(), depth + 1);
      else if (proto.type !== FieldType.STRING) reader.skip(wireType);
      else if (!isUtf8(reader.bytes())) throw new Error(`the field ${proto.name} is not UTF-8`);
    } else if (wireType === WireType.LengthDelimited && proto.label === Label.REPEATED) {
      for (const packed = new BinaryReader(reader.bytes()); packed.pos < packed.len;) packed.skip(expected);
    } else throw new Error(`the field ${proto.name} is not written as ${FieldType[proto.type].toLowerCase()}`);
  }
  for (const { name } of missing ?? []) throw new Error(`the required field ${name} is missing`);
}

/** Fields that the type does not have are allowed, as everywhere in Protobuf. */
export function checkWire(message: DescMessage, bytes: Uint8Array): void {
  walk(shapeOf(message), bytes, 0);
}
