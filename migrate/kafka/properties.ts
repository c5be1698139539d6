/** Reads a `client.properties` of Kafka's Java client, or of librdkafka. Settings that only tune a client are ignored. */
import { readFileSync, statSync } from 'node:fs';
import type { ConnectionOptions as TlsOptions } from 'node:tls';
import { parseLines } from 'dot-properties';
import { parseListener, refusal } from '#cli/settings/values';
import { messageOf } from '#runtime/errors';
import type { Address } from '#runtime/network';
import { MiB } from '#runtime/sizes';
import { type Login, loginOf } from './logins.ts';
import { tlsOptionsOf } from './stores.ts';

const MAX_FILE_BYTES = 4 * MiB;
const PROTOCOLS = ['PLAINTEXT', 'SSL', 'SASL_PLAINTEXT', 'SASL_SSL'];

export interface Properties {
  /** Of the first name that is set. Values are trimmed, as Kafka trims them. */
  get(...names: string[]): string | undefined;
  /** The file that a setting names. Undefined if it is not set. */
  file(name: string): Buffer | undefined;
}

export interface SourceSettings {
  bootstrap: Address[];
  tls: TlsOptions | undefined;
  login: Login | undefined;
  /** From `schema.registry.url`, with `user:password` if there is one. */
  registry: { url: string | undefined; userInfo: string | undefined };
}

function readFile(path: string, what: string): Buffer {
  try {
    if (statSync(path).size <= MAX_FILE_BYTES) return readFileSync(path);
  } catch (error) {
    throw refusal(`cannot read ${what}: ${messageOf(error)}`);
  }
  throw refusal(`${what}, ${path}, is larger than ${MAX_FILE_BYTES / MiB} MiB`);
}

/** Java reads Latin-1, and editors save UTF-8 or, on Windows, UTF-16. */
function textOf(bytes: Buffer): string {
  const marked = { fffe: 'utf-16le', feff: 'utf-16be' }[bytes.toString('hex', 0, 2)];
  try {
    return new TextDecoder(marked ?? 'utf-8', { fatal: true }).decode(bytes);
  } catch {
    return bytes.toString('latin1');
  }
}

export function parseProperties(bytes: Buffer): Properties {
  const text = textOf(bytes).replace(/\r\n?/g, '\n');
  if (text.includes('\0')) throw refusal('it is not a text file');
  const values = new Map(parseLines(text).filter((line) => Array.isArray(line)) as [string, string][]);
  const get = (...names: string[]): string | undefined => {
    const name = names.find((each) => values.has(each));
    const value = name && values.get(name)!.trim();
    if (values.has('config.providers') && value?.includes('${')) {
      throw refusal(`${name} uses a config provider, which only Java can run; write the value itself`);
    }
    return value;
  };
  return { get, file: (name) => (get(name) ? readFile(get(name)!, name) : undefined) };
}

export function parseBootstrap(text: string): Address[] {
  const servers = text.split(/[\s,]+/).filter((server) => server !== '');
  return servers.map((server) => {
    const address = server.replace(/^\w+:\/\//, '');
    try {
      if (/.:\d+$/.test(address)) return parseListener(address);
    } catch {
      // Refused below, with the text.
    }
    throw refusal(`the Kafka address ${JSON.stringify(server)} is not HOST:PORT`);
  });
}

/** `bootstrap` is from the command line, and goes before the file's. */
export function settingsFrom(properties: Properties, bootstrap?: string): SourceSettings {
  const protocol = (properties.get('security.protocol') ?? 'PLAINTEXT').toUpperCase();
  if (!PROTOCOLS.includes(protocol)) {
    throw refusal(`security.protocol is ${JSON.stringify(protocol)}; expected one of ${PROTOCOLS.join(', ')}`);
  }
  const addresses = parseBootstrap(bootstrap ?? properties.get('bootstrap.servers', 'metadata.broker.list') ?? '');
  if (addresses.length === 0) throw refusal('give the Kafka cluster with --source, or as bootstrap.servers');
  const url = properties.get('schema.registry.url')?.split(',')[0]!.trim();
  const userInfo = properties.get('basic.auth.user.info', 'schema.registry.basic.auth.user.info');
  return {
    bootstrap: addresses,
    tls: protocol.endsWith('SSL') ? tlsOptionsOf(properties) : undefined,
    login: protocol.startsWith('SASL') ? loginOf(properties) : undefined,
    registry: { url, userInfo },
  };
}

export function readSettings({ source, commandConfig }: { source?: string; commandConfig?: string }): SourceSettings {
  if (commandConfig === undefined) return settingsFrom(parseProperties(Buffer.alloc(0)), source);
  const bytes = readFile(commandConfig, 'the file of --command-config');
  try {
    return settingsFrom(parseProperties(bytes), source);
  } catch (error) {
    throw refusal(`${commandConfig}: ${messageOf(error)}`);
  }
}
