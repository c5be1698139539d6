/** From what protobufjs parses to a descriptor of messages and enums. Its own converter loses imports and scopes. */
import { create } from '@bufbuild/protobuf';
import {
  type DescriptorProto,
  DescriptorProtoSchema,
  type EnumDescriptorProto,
  EnumDescriptorProtoSchema,
  type FieldDescriptorProto,
  FieldDescriptorProtoSchema,
  FieldDescriptorProto_Label as Label,
  FieldDescriptorProto_Type as FieldType,
  type FileDescriptorProto,
  FileDescriptorProtoSchema,
  OneofDescriptorProtoSchema,
} from '@bufbuild/protobuf/wkt';
import protobuf from 'protobufjs';

const MAX_FIELD_NUMBER = 2 ** 29 - 1;

function camelCase(name: string): string {
  return name.replace(/_+(.?)/g, (_, letter: string) => letter.toUpperCase());
}

function fieldOf(name: string, number: number, type: string, label = Label.OPTIONAL): FieldDescriptorProto {
  if (number < 1 || number > MAX_FIELD_NUMBER) throw new Error(`the field ${name} has the number ${number}`);
  const isScalar = Object.hasOwn(protobuf.types.basic, type);
  const typing = isScalar ? { type: FieldType[type.toUpperCase() as keyof typeof FieldType] } : { typeName: type };
  return create(FieldDescriptorProtoSchema, { name, number, label, jsonName: camelCase(name), ...typing });
}

function labelOf(field: protobuf.Field): Label {
  if (field.repeated || field.map) return Label.REPEATED;
  return (field as { rule?: string }).rule === 'required' ? Label.REQUIRED : Label.OPTIONAL;
}

function enumsIn(scope: protobuf.NamespaceBase): EnumDescriptorProto[] {
  return scope.nestedArray
    .filter((each) => each instanceof protobuf.Enum)
    .map(({ name, values }) => {
      const value = Object.entries(values).map(([name, number]) => ({ name, number }));
      if (value.length === 0) throw new Error(`the enum ${name} has no value`);
      const hasAliases = new Set(Object.values(values)).size < value.length;
      return create(EnumDescriptorProtoSchema, { name, value, options: hasAliases ? { allowAlias: true } : undefined });
    });
}

function messagesIn(scope: protobuf.NamespaceBase): DescriptorProto[] {
  return scope.nestedArray.filter((each) => each instanceof protobuf.Type).map(messageOf);
}

function messageOf(type: protobuf.Type): DescriptorProto {
  if ((type as { group?: boolean }).group) throw new Error(`${type.name} is a group, and groups are not supported`);
  const message = create(DescriptorProtoSchema, {
    name: type.name,
    nestedType: messagesIn(type),
    enumType: enumsIn(type),
  });
  // The oneofs that stand for proto3's `optional` must come last.
  const isSynthetic = (oneof: protobuf.OneOf): boolean => Boolean(oneof.fieldsArray[0]?.options?.proto3_optional);
  const oneofs = [...type.oneofsArray.filter((each) => !isSynthetic(each)), ...type.oneofsArray.filter(isSynthetic)];
  message.oneofDecl = oneofs.map(({ name }) => create(OneofDescriptorProtoSchema, { name }));
  for (const each of type.fieldsArray.filter(({ declaringField }) => !declaringField)) {
    let typeName = each.type;
    if (each instanceof protobuf.MapField) {
      typeName = `${camelCase(`_${each.name}`)}Entry`;
      const field = [fieldOf('key', 1, each.keyType), fieldOf('value', 2, each.type)];
      message.nestedType.push(create(DescriptorProtoSchema, { name: typeName, field, options: { mapEntry: true } }));
    }
    const field = fieldOf(each.name, each.id, typeName, labelOf(each));
    if (each.partOf) field.oneofIndex = oneofs.indexOf(each.partOf);
    if (each.options?.proto3_optional) field.proto3Optional = true;
    message.field.push(field);
  }
  return message;
}

/** The names of types stay as written, until `resolveNames`. */
export function parseFile(name: string, text: string): { file: FileDescriptorProto; exactForm: string } {
  const parsed = protobuf.parse(text, new protobuf.Root(), { keepCase: true });
  const tokens = protobuf.tokenize(text, false);
  const words: string[] = [];
  for (let word; (word = tokens.next()) !== null;) words.push(word);
  if (words[0] === 'edition') throw new Error('editions are not supported: use proto2 or proto3');
  const scope = parsed.package ? parsed.root.define(parsed.package) : parsed.root;
  const file = create(FileDescriptorProtoSchema, {
    name,
    package: parsed.package,
    syntax: words[0] === 'syntax' && words[3] === 'proto3' ? 'proto3' : 'proto2',
    dependency: [...(parsed.imports ?? []), ...(parsed.weakImports ?? [])],
    messageType: messagesIn(scope),
    enumType: enumsIn(scope),
  });
  // protobufjs does not say which imports are public. The tokens are `public`, a quote and the name.
  const publics = new Set(words.filter((_, at) => words[at - 2] === 'public'));
  file.publicDependency = file.dependency.flatMap((each, index) => (publics.has(each) ? [index] : []));
  return { file, exactForm: JSON.stringify(words) };
}

/** Gives each field the full name and the kind of its type, which is sought from the innermost scope outwards. */
export function resolveNames(files: readonly FileDescriptorProto[]): void {
  const kinds = new Map<string, FieldType>();
  const fields: [scope: string, field: FieldDescriptorProto][] = [];
  const declare = (name: string, kind: FieldType): void => {
    if (kinds.has(name)) throw new Error(`${name.slice(1)} is defined twice`);
    kinds.set(name, kind);
  };
  const visit = (scope: string, messages: DescriptorProto[], enums: EnumDescriptorProto[]): void => {
    for (const { name } of enums) declare(`${scope}.${name}`, FieldType.ENUM);
    for (const { name, field, nestedType, enumType } of messages) {
      declare(`${scope}.${name}`, FieldType.MESSAGE);
      for (const each of field) if (each.typeName) fields.push([`${scope}.${name}`, each]);
      visit(`${scope}.${name}`, nestedType, enumType);
    }
  };
  for (const file of files) visit(file.package && `.${file.package}`, file.messageType, file.enumType);
  for (const [scope, field] of fields) {
    const { typeName } = field;
    const steps = scope.split('.');
    const candidates = steps.map((_, up) => [...steps.slice(0, steps.length - up), typeName].join('.'));
    const found = (typeName.startsWith('.') ? [typeName] : candidates).find((name) => kinds.has(name));
    if (!found) throw new Error(`the field ${scope.slice(1)}.${field.name} has the unknown type ${typeName}`);
    field.typeName = found;
    field.type = kinds.get(found)!;
  }
}
