/**
 * Compiles a message's descriptor to a function that measures a value and then writes it into one buffer, so that a
 * payload is copied once. The source is made from descriptors alone, never from a value.
 */
import type { DescField, DescMessage } from '@bufbuild/protobuf';
import { Output, WireType, sizeOfText, sizeOfVarint } from './bytes.ts';
import {
  type ValueType,
  evaluate,
  hasPresence,
  messagesIn,
  symbolOf,
  tagOf,
  valueTypeOf,
  wireTypeOf,
} from './fields.ts';

/** The two passes walk a value alike, and differ in the statements that they make of each step. */
interface Pass {
  varint(value: string): string;
  /** Any value but a message. */
  scalar(type: ValueType, value: string): string;
  message(type: DescMessage, value: string): string;
  /** The statements in `body`, behind their size. */
  sized(body: string): string;
}

const INTEGERS: Record<string, (value: string) => string> = {
  int32: (value) => `${value} | 0`,
  uint32: (value) => `${value} >>> 0`,
  int64: (value) => `int64(${value})`,
  bool: (value) => `${value} ? 1 : 0`,
};

const measuring: Pass = {
  varint: (value) => `size += sizeOfVarint(${value});`,
  scalar(type, value) {
    if (type === 'double') return 'size += 8;';
    if (type === 'bytes') return `size += sizeOfVarint(lengthOf(${value})) + ${value}.length;`;
    return this.sized(`size += sizeOfText(${value});`);
  },
  message: (type, value) => `size += measure_${symbolOf(type)}(${value}, sizes);`,
  sized: (body) => `{
    const slot = sizes.push(0) - 1, before = size;
    ${body}
    size += sizeOfVarint(sizes[slot] = size - before);
  }`,
};

const writing: Pass = {
  varint: (value) => `out.varint(${value});`,
  scalar: (type, value) => `out.${type as string}(${value});`,
  message: (type, value) => `write_${symbolOf(type)}(${value}, out);`,
  sized: (body) => `out.size(); ${body}`,
};

/** A number that is not whole is cut, as for 32 bits. Whatever is measured must be written in as many bytes. */
function int64(value: number | bigint): number | bigint {
  const number = Number(value);
  if (Number.isSafeInteger(number)) return number;
  return BigInt.asIntN(64, typeof value === 'number' ? BigInt(Math.trunc(value)) : BigInt(value));
}

function lengthOf(bytes: unknown): number {
  if (!(bytes instanceof Uint8Array)) throw new TypeError('a bytes field needs a Uint8Array');
  return bytes.length;
}

function untagged(pass: Pass, type: ValueType, value: string): string {
  if (typeof type !== 'string') return pass.sized(pass.message(type, value));
  const integer = INTEGERS[type];
  return integer ? pass.varint(integer(value)) : pass.scalar(type, value);
}

function tagged(pass: Pass, fieldNumber: number, type: ValueType, value: string): string {
  return pass.varint(`${tagOf(fieldNumber, wireTypeOf(type))}`) + untagged(pass, type, value);
}

function fieldSource(pass: Pass, field: DescField): string {
  const { number, oneof, localName } = field;
  const type = valueTypeOf(field);
  const delimited = (body: string): string => pass.varint(`${tagOf(number, WireType.delimited)}`) + pass.sized(body);
  const when = (condition: string, body: string): string => {
    const value = oneof ? `m.${oneof.localName}?.case === '${localName}' ? m.${oneof.localName}.value : null` : null;
    return `{ const v = ${value ?? `m.${localName}`}; if (${condition}) { ${body} } }`;
  };
  if (field.fieldKind === 'map') {
    const entry = tagged(pass, 1, 'text', 'key') + tagged(pass, 2, type, 'item');
    return when('v', `for (const [key, item] of Object.entries(v)) { ${delimited(entry)} }`);
  }
  if (field.fieldKind === 'list') {
    const each = (body: string): string => `for (let i = 0; i < v.length; i++) { const item = v[i]; ${body} }`;
    if (wireTypeOf(type) === WireType.delimited) return when('v', each(tagged(pass, number, type, 'item')));
    return when('v && v.length > 0', delimited(each(untagged(pass, type, 'item'))));
  }
  const isNotZero = type === 'bytes' ? 'v && v.length > 0' : type === 'double' ? 'v != null && v !== 0' : 'v';
  return when(hasPresence(field) ? 'v != null' : isNotZero, tagged(pass, number, type, 'v'));
}

function messageSource(message: DescMessage): string {
  const fields = [...message.fields].sort((a, b) => a.number - b.number);
  const body = (pass: Pass): string => fields.map((field) => fieldSource(pass, field)).join('\n');
  return `
    function measure_${symbolOf(message)}(m, sizes) { let size = 0; ${body(measuring)} return size; }
    function write_${symbolOf(message)}(m, out) { ${body(writing)} }`;
}

/** `allocate` gives the buffer to fill, of exactly that size. */
export type Encoder<Message> = (message: Message, allocate?: (sizeBytes: number) => Buffer) => Buffer;

export function compileEncoder(root: DescMessage): Encoder<unknown> {
  const helpers = { Output, sizeOfText, sizeOfVarint, int64, lengthOf };
  const source = `${messagesIn(root).map(messageSource).join('\n')}
    return (message, allocate = Buffer.allocUnsafe) => {
      const sizes = [];
      const out = new Output(allocate(measure_${symbolOf(root)}(message, sizes)), sizes);
      write_${symbolOf(root)}(message, out);
      if (out.at !== out.buffer.length) throw new TypeError('a field of ${root.typeName} has the wrong type');
      return out.buffer;
    };`;
  return evaluate(source, helpers);
}
