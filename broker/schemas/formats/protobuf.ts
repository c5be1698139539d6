/**
 * Protobuf. protobufjs parses text, and protobuf-es links descriptors and reads records. A schema comes as text, or from
 * Confluent's serializers as a descriptor in base64, and is stored as text.
 */
import {
  type DescFile,
  type DescMessage,
  type FileRegistry,
  create,
  createFileRegistry,
  fromBinary,
  toBinary,
  toJsonString,
} from '@bufbuild/protobuf';
import { type FileDescriptorProto, FileDescriptorProtoSchema, FileDescriptorSetSchema } from '@bufbuild/protobuf/wkt';
import { Reader } from '#protocol/reader';
import type { Source } from '../types.ts';
import type { Compiled } from './format.ts';
import { builtInFile } from './protobuf-built-in.ts';
import { wireCauses } from './protobuf-evolution.ts';
import { parseFile, resolveNames } from './protobuf-parse.ts';
import { printFile } from './protobuf-print.ts';
import { checkWire } from './protobuf-wire.ts';

const BASE64 = /^[A-Za-z0-9+/]+={0,2}$/;
const ROOT_NAME = 'default';

/** `root` and all that it imports, each after its own imports. */
function withImports(root: FileDescriptorProto, texts: ReadonlyMap<string, string>): FileDescriptorProto[] {
  const seen = new Set<string>();
  const files: FileDescriptorProto[] = [];
  const add = (file: FileDescriptorProto): void => {
    for (const name of file.dependency) {
      if (seen.has(name)) continue;
      seen.add(name);
      const imported = texts.has(name) ? parseFile(name, texts.get(name)!).file : builtInFile(name);
      if (!imported) throw new Error(`it imports ${JSON.stringify(name)}, which is not among its references`);
      add(imported);
    }
    files.push(file);
  };
  add(root);
  return files;
}

class ProtobufSchema implements Compiled {
  readonly text: string;
  readonly exactForm: string | undefined;
  readonly normalForm: string;
  private readonly registry: FileRegistry;
  private readonly file: DescFile;

  constructor({ text, dependencies }: Source) {
    const isDescriptor = BASE64.test(text);
    this.text = isDescriptor ? printFile(fromBinary(FileDescriptorProtoSchema, Buffer.from(text, 'base64'))) : text;
    const { file, exactForm } = parseFile(ROOT_NAME, this.text);
    const files = withImports(file, new Map(dependencies.map(({ name, text }) => [name, text])));
    resolveNames(files);
    this.registry = createFileRegistry(create(FileDescriptorSetSchema, { file: files }));
    this.file = this.registry.getFile(ROOT_NAME)!;
    this.exactForm = isDescriptor ? undefined : exactForm;
    this.normalForm = printFile(file);
  }

  serialized(): string {
    return Buffer.from(toBinary(FileDescriptorProtoSchema, this.file.proto)).toString('base64');
  }

  causesAgainst(writer: this): string[] {
    return wireCauses(this.file, writer.file);
  }

  check(payload: Buffer): void {
    checkWire(...this.open(payload));
  }

  decode(payload: Buffer): string {
    const [message, bytes] = this.open(payload);
    return toJsonString(message, fromBinary(message, bytes), { registry: this.registry, useProtoFieldName: true });
  }

  /** A payload starts with the path to its message type: a count and as many indexes, or 0 for the first. */
  private open(payload: Buffer): [DescMessage, Buffer] {
    const [first] = this.file.messages;
    if (!first) throw new Error('the schema has no message');
    // @kafkajs/confluent-schema-registry writes no path. A field's tag would read as one that is four or more deep.
    const mayLackPath = (payload[0] ?? 8) >= 8;
    try {
      const reader = new Reader(payload, (problem) => new Error(`its message indexes are unreadable: ${problem}`));
      let message: DescMessage | undefined = first;
      const count = reader.varint();
      for (let depth = 0; depth < count && message; depth++) {
        message = (depth === 0 ? this.file.messages : message.nestedMessages)[reader.varint()];
      }
      if (!message || count < 0) throw new Error('its message indexes name no message of the schema');
      return [message, payload.subarray(reader.at)];
    } catch (error) {
      if (mayLackPath) return [first, payload];
      throw error;
    }
  }
}

export function compile(source: Source): Compiled {
  return new ProtobufSchema(source);
}
