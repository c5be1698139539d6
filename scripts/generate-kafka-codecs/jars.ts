import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Schema } from './schema.ts';

export const KAFKA_VERSION = '4.4.0';
/** Kafka 4 dropped versions that clients in use still send. This release has their layouts. */
export const OLD_KAFKA_VERSION = '3.9.1';
const SLF4J = 'org.slf4j:slf4j-api:1.7.36';
const SCHEMA_FOLDER = 'common/message';

function run(cwd: string, command: string, args: string[]): string {
  return execFileSync(command, args, { cwd, encoding: 'utf8' });
}

function fetchJar(folder: string, artifact: string): string {
  run(folder, 'mvn', ['-q', '-B', 'dependency:copy', `-Dartifact=${artifact}`, `-DoutputDirectory=${folder}`]);
  return join(folder, `${artifact.split(':').slice(1).join('-')}.jar`);
}

/** The message schemas of one Kafka release, by name. Leaves its jar in `folder`. */
export function readSchemas(folder: string, version: string): Map<string, Schema> {
  const jar = fetchJar(folder, `org.apache.kafka:kafka-clients:${version}`);
  const unpacked = join(folder, version);
  mkdirSync(unpacked);
  run(unpacked, 'jar', ['xf', jar, SCHEMA_FOLDER]);
  const files = readdirSync(join(unpacked, SCHEMA_FOLDER)).filter((file) => file.endsWith('.json'));
  const schemas = files.sort().map((file) => {
    const text = readFileSync(join(unpacked, SCHEMA_FOLDER, file), 'utf8');
    return JSON.parse(text.replace(/^\s*\/\/.*$/gm, '')) as Schema;
  });
  return new Map(schemas.map((schema) => [schema.name, schema]));
}

/** Call it after `readSchemas` for KAFKA_VERSION. */
export function readErrorCodes(folder: string): [name: string, code: number][] {
  const classPath = [join(folder, `kafka-clients-${KAFKA_VERSION}.jar`), fetchJar(folder, SLF4J)].join(delimiter);
  const program = fileURLToPath(new URL('ErrorCodes.java', import.meta.url));
  const lines = run(folder, 'java', ['-cp', classPath, program]).trim().split(/\r?\n/);
  return lines.map((line) => line.split(' ')).map(([name, code]) => [name!, Number(code)]);
}
