import { emitStruct } from './emit-struct.ts';
import { type Message, type Struct, type Versions, intersect, lowerFirst } from './schema.ts';

const IMPORTS: [file: string, names: string[]][] = [
  ['api', ['type Api', 'type Codec', 'NO_BYTES', 'type Outgoing', 'type Versioned']],
  ['reader', ['type Reader']],
  ['tagged-fields', ['Tags', 'readTags']],
  ['writer', ['type Writer', 'ZERO_UUID']],
];

/** Each struct of a message, with the span of versions in which it is used. */
function structsOf(message: Message): Map<Struct, Versions> {
  const found = new Map<Struct, Versions>();
  function visit(struct: Struct, versions: Versions): void {
    const known = found.get(struct) ?? versions;
    found.set(struct, { min: Math.min(known.min, versions.min), max: Math.max(known.max, versions.max) });
    for (const field of struct.fields) {
      if (typeof field.type !== 'string') visit(field.type, intersect(versions, field.versions));
    }
  }
  visit(message, message.versions);
  return found;
}

/** A request and its response may each have a struct of the same name. */
function renameClashes(messages: Message[]): void {
  const names = messages.flatMap((message) => [...structsOf(message).keys()].map((struct) => struct.name));
  for (const message of messages) {
    for (const struct of structsOf(message).keys()) {
      if (names.indexOf(struct.name) !== names.lastIndexOf(struct.name)) struct.name = message.name + struct.name;
    }
  }
}

function emitFile(messages: Message[], exported: string[]): string {
  renameClashes(messages);
  const structs = messages.flatMap((message) =>
    [...structsOf(message)].map(([struct, versions]) =>
      emitStruct({ versions, flexibleVersions: message.flexibleVersions }, struct),
    ),
  );
  const body = [...structs.map(({ type }) => type), ...exported, ...structs.map(({ codec }) => codec)].join('\n\n');
  const imports = IMPORTS.flatMap(([file, names]) => {
    const used = names.filter((name) => new RegExp(`\\b${name.replace('type ', '')}\\b`).test(body));
    return used.length > 0 ? [`import { ${used.join(', ')} } from '../${file}.ts';`] : [];
  });
  return `${imports.join('\n')}\n\n${body}\n`;
}

function describe(name: string, { min, max }: Versions): string[] {
  return [`name: '${name}'`, `minVersion: ${min}`, `maxVersion: ${max}`];
}

function emitConstant(name: string, type: string, properties: string[]): string {
  return [`export const ${lowerFirst(name)}: ${type} = {`, ...properties.map((line) => `  ${line},`), '};'].join('\n');
}

export function emitApi(api: { name: string; key: number; request: Message; response: Message }): string {
  const { name, key, request, response } = api;
  const constant = emitConstant(`${name}Api`, `Api<${request.name}, ${response.name}>`, [
    ...describe(name, request.versions),
    `key: ${key}`,
    `flexibleFromVersion: ${request.flexibleVersions.min}`,
    `request: { read: read${request.name}, write: write${request.name} }`,
    `response: { read: read${response.name}, write: write${response.name} }`,
  ]);
  return emitFile([request, response], [constant]);
}

/** For formats that travel inside other messages' bytes. */
export function emitStandalone(messages: Message[]): string {
  const constants = messages.map(({ name, versions }) =>
    emitConstant(name, `Versioned & Codec<${name}>`, [
      ...describe(name, versions),
      `read: read${name}`,
      `write: write${name}`,
    ]),
  );
  return emitFile(messages, constants);
}

export function emitErrorCodes(codes: [name: string, code: number][]): string {
  const rows = codes.map(([name, code]) => `  ${name}: ${code},\n`).join('');
  return `export const ErrorCode = {\n${rows}} as const;\n\nexport type ErrorName = keyof typeof ErrorCode;\n`;
}
