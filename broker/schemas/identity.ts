/** How schemas and records name a schema. */
import { createHash } from 'node:crypto';
import type { Source } from './types.ts';

/** Confluent's framing: a zero byte, then the id. */
export const ID_BYTES = 5;

export function schemaIdOf(bytes: Buffer): number | undefined {
  return bytes.length >= ID_BYTES && bytes[0] === 0 ? bytes.readUInt32BE(1) : undefined;
}

export function digestOf(text: string): string {
  return createHash('sha256').update(text).digest('base64');
}

export function sizeOfSource({ text, dependencies }: Source): number {
  return dependencies.reduce((sum, each) => sum + each.text.length, text.length);
}
