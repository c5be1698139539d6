/** A descriptor's imports, messages and enums as text. Options, services and extensions are left out. */
import { isFieldSet } from '@bufbuild/protobuf';
import {
  type DescriptorProto,
  type EnumDescriptorProto,
  type FieldDescriptorProto,
  FieldDescriptorProtoSchema,
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as FieldType,
  type FileDescriptorProto,
} from '@bufbuild/protobuf/wkt';

function block(head: string, lines: string[]): string[] {
  return [`${head} {`, ...lines.map((line) => `  ${line}`), '}'];
}

function typeOf({ name, type, typeName }: FieldDescriptorProto): string {
  if (type === FieldType.GROUP) throw new Error(`${name} is a group, and groups are not supported`);
  return typeName || FieldType[type].toLowerCase();
}

function enumLines({ name, value, options }: EnumDescriptorProto): string[] {
  const aliasing = options?.allowAlias ? ['option allow_alias = true;'] : [];
  return block(`enum ${name}`, [...aliasing, ...value.map((each) => `${each.name} = ${each.number};`)]);
}

function messageLines(message: DescriptorProto, syntax: string): string[] {
  const entries = new Map(message.nestedType.filter((each) => each.options?.mapEntry).map((each) => [each.name, each]));
  const oneofOf = (field: FieldDescriptorProto): number | undefined =>
    isFieldSet(field, FieldDescriptorProtoSchema.field.oneofIndex) && !field.proto3Optional
      ? field.oneofIndex
      : undefined;
  const bare = (field: FieldDescriptorProto): string => `${typeOf(field)} ${field.name} = ${field.number};`;
  const printed = new Set<number>();
  const fields = message.field.flatMap((field) => {
    const oneof = oneofOf(field);
    if (oneof !== undefined) {
      if (printed.has(oneof)) return [];
      printed.add(oneof);
      const members = message.field.filter((each) => oneofOf(each) === oneof);
      return block(`oneof ${message.oneofDecl[oneof]?.name}`, members.map(bare));
    }
    const [owner, simpleName = ''] = field.typeName.split('.').slice(-2);
    const entry = owner === message.name ? entries.get(simpleName) : undefined;
    if (entry) return [`map<${entry.field.map(typeOf).join(', ')}> ${field.name} = ${field.number};`];
    const isPlain = syntax === 'proto3' && field.label === Label.OPTIONAL && !field.proto3Optional;
    return [isPlain ? bare(field) : `${Label[field.label].toLowerCase()} ${bare(field)}`];
  });
  const nested = message.nestedType.filter(({ name }) => !entries.has(name));
  return block(`message ${message.name}`, [
    ...fields,
    ...nested.flatMap((each) => messageLines(each, syntax)),
    ...message.enumType.flatMap(enumLines),
  ]);
}

export function printFile(file: FileDescriptorProto): string {
  const syntax = file.syntax || 'proto2';
  if (syntax === 'editions') throw new Error('editions are not supported: use proto2 or proto3');
  return [
    `syntax = ${JSON.stringify(syntax)};`,
    ...(file.package ? [`package ${file.package};`] : []),
    ...file.dependency.map(
      (name, index) => `import ${file.publicDependency.includes(index) ? 'public ' : ''}${JSON.stringify(name)};`,
    ),
    ...file.messageType.flatMap((message) => ['', ...messageLines(message, syntax)]),
    ...file.enumType.flatMap((each) => ['', ...enumLines(each)]),
    '',
  ].join('\n');
}
