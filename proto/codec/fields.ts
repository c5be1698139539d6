/** What the encoder and the decoder both need to know of a field. */
import { type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf';
import { WireType } from './bytes.ts';

/** The scalar types that Weir's protos use, each named as the method of `Input` that reads it. */
export type Scalar = 'int32' | 'uint32' | 'int64' | 'bool' | 'double' | 'text' | 'bytes';
export type ValueType = Scalar | DescMessage;

const SCALARS: Partial<Record<ScalarType, Scalar>> = {
  [ScalarType.INT32]: 'int32',
  [ScalarType.UINT32]: 'uint32',
  [ScalarType.INT64]: 'int64',
  [ScalarType.BOOL]: 'bool',
  [ScalarType.DOUBLE]: 'double',
  [ScalarType.STRING]: 'text',
  [ScalarType.BYTES]: 'bytes',
};

/** Of the field, or of each of its items. */
export function valueTypeOf(field: DescField): ValueType {
  const type = field.message ?? (field.enum ? 'int32' : SCALARS[field.scalar]);
  const isSupportedMap = field.fieldKind === 'map' && field.mapKey === ScalarType.STRING && typeof type === 'string';
  if (!type || (field.fieldKind === 'map' && !isSupportedMap)) throw new Error(`${field.toString()} has no codec yet`);
  return type;
}

export function wireTypeOf(type: ValueType): number {
  if (type === 'double') return WireType.fixed64;
  return typeof type !== 'string' || type === 'text' || type === 'bytes' ? WireType.delimited : WireType.varint;
}

export function tagOf(fieldNumber: number, wireType: number): number {
  return fieldNumber * 8 + wireType;
}

/** Whether an unset field differs from one that holds its type's zero. */
export function hasPresence(field: DescField): boolean {
  return field.fieldKind === 'message' || field.oneof !== undefined || field.proto.proto3Optional;
}

/** `root` and every message that it can hold, each once. */
export function messagesIn(root: DescMessage): DescMessage[] {
  const all = new Set([root]);
  for (const message of all) for (const field of message.fields) if (field.message) all.add(field.message);
  return [...all];
}

/** A name for a message's function. */
export function symbolOf(message: DescMessage): string {
  return message.typeName.replaceAll('.', '_');
}

/** Runs `source`, which comes from descriptors alone, with `scope` as its variables. */
export function evaluate<Result>(source: string, scope: Record<string, unknown> = {}): Result {
  // eslint-disable-next-line @typescript-eslint/no-implied-eval
  const run = new Function(...Object.keys(scope), source) as (...values: unknown[]) => Result;
  return run(...Object.values(scope));
}
