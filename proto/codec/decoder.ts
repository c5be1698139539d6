/**
 * Compiles a message's descriptor to a function that reads it into the shape of the generated types. The source is made
 * from descriptors alone. No message of Weir's holds itself, so the protos bound the nesting.
 */
import type { DescField, DescMessage } from '@bufbuild/protobuf';
import { type Input, WireType } from './bytes.ts';
import {
  type Scalar,
  type ValueType,
  evaluate,
  hasPresence,
  messagesIn,
  symbolOf,
  tagOf,
  valueTypeOf,
  wireTypeOf,
} from './fields.ts';

const ZEROS: Record<Scalar, string> = {
  int32: '0',
  uint32: '0',
  int64: '0n',
  bool: 'false',
  double: '0',
  text: "''",
  bytes: 'new Uint8Array(0)',
};

function initialValueOf(field: DescField): string {
  if (field.fieldKind === 'list') return '[]';
  if (field.fieldKind === 'map') return '{}';
  return hasPresence(field) ? 'undefined' : ZEROS[valueTypeOf(field) as Scalar];
}

/** A message that occurs twice is merged into `earlier`, as protobuf requires. */
function read(type: ValueType, earlier = 'undefined'): string {
  return typeof type === 'string' ? `input.${type}()` : `read_${symbolOf(type)}(input, input.end(), ${earlier})`;
}

/** Reads fields up to `end`. */
function fieldLoop(cases: string): string {
  return `
    while (input.at < end) {
      const tag = input.uint32();
      switch (tag) { ${cases} default: input.skip(tag); }
    }
    input.finish(end);`;
}

function casesOf(field: DescField): string {
  const { number, oneof, localName } = field;
  const type = valueTypeOf(field);
  const on = (tag: number, body: string): string => `case ${tag}: { ${body} break; }`;
  const tag = tagOf(number, wireTypeOf(type));
  const delimitedTag = tagOf(number, WireType.delimited);
  if (field.fieldKind === 'map') {
    const key = on(tagOf(1, WireType.delimited), 'key = input.text();');
    const value = on(tagOf(2, wireTypeOf(type)), `value = ${read(type)};`);
    const start = `input.item(); const end = input.end(); let key = '', value = ${ZEROS[type as Scalar]};`;
    return on(delimitedTag, `${start} ${fieldLoop(key + value)} m.${localName}[key] = value;`);
  }
  if (field.fieldKind === 'list') {
    const push = `input.item(); m.${localName}.push(${read(type)});`;
    const packed = `const end = input.end(); while (input.at < end) { ${push} } input.finish(end);`;
    return on(tag, push) + (tag === delimitedTag ? '' : on(delimitedTag, packed));
  }
  if (!oneof) return on(tag, `m.${localName} = ${read(type, `m.${localName}`)};`);
  const choice = `m.${oneof.localName}`;
  const earlier = `${choice}.case === '${localName}' ? ${choice}.value : undefined`;
  return on(tag, `${choice} = { case: '${localName}', value: ${read(type, earlier)} };`);
}

function messageSource(message: DescMessage): string {
  const members = message.members.map(
    (member) => `${member.localName}: ${member.kind === 'oneof' ? '{ case: undefined }' : initialValueOf(member)}`,
  );
  return `
    function read_${symbolOf(message)}(input, end, earlier) {
      const m = earlier ?? { $typeName: '${message.typeName}', ${members.join(', ')} };
      ${fieldLoop(message.fields.map(casesOf).join('\n'))}
      return m;
    }`;
}

export function compileDecoder(root: DescMessage): (input: Input, end: number) => unknown {
  const source = `${messagesIn(root).map(messageSource).join('\n')} return read_${symbolOf(root)};`;
  return evaluate(source);
}
