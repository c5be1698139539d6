/** Turns the lines that `weir produce` reads into records. */
import type { NewRecord } from '#client/index';
import { wireRecord } from '#client/records';
import { messageOf } from '#runtime/errors';
import { refusal } from '../settings/values.ts';
import { linesOf } from './lines.ts';
import { isObject, recordFrom, textOf } from './record-json.ts';

export interface InputOptions {
  format: 'lines' | 'jsonl' | 'records';
  encoding?: string;
  key?: string;
  keySeparator?: string;
  keyField?: string;
  header?: [string, string][];
  partition?: number;
  /** In milliseconds, as is `ttl`. */
  delay?: number;
  deliverAt?: Date;
  ttl?: number;
  priority?: number;
  dedupId?: string;
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    const isSpread = /^\s*(\[|\{|\[\s*\{.*|.*,)\s*$/.test(text);
    const hint = isSpread ? "; each line must hold one whole value, which jq -c . or jq -c '.[]' arranges" : '';
    throw refusal(`not JSON (${messageOf(error)})${hint}`);
  }
}

/** `path` is a field's name, or names with dots between them. */
function keyIn(json: unknown, path: string): string {
  const names = isObject(json) && Object.hasOwn(json, path) ? [path] : path.split('.');
  const key = names.reduce((part, name) => (isObject(part) && Object.hasOwn(part, name) ? part[name] : null), json);
  if (key === null) throw refusal(`the key field ${JSON.stringify(path)} is missing or null`);
  return textOf(path, key);
}

function recordOf(line: string, shared: NewRecord & { headers: object[] }, options: InputOptions): NewRecord {
  const { format, keySeparator, keyField } = options;
  if (format === 'records') {
    const record = recordFrom(parseJson(line));
    if ('deliverAt' in record || 'delayMs' in record) shared = { ...shared, deliverAt: undefined, delayMs: undefined };
    if ('expiresAt' in record) shared = { ...shared, ttlMs: undefined };
    return {
      ...shared,
      ...record,
      key: record.key ?? shared.key,
      headers: [...shared.headers, ...record.headers],
    } as NewRecord;
  }
  let [key, value] = [options.key, line];
  if (keySeparator !== undefined) {
    const at = line.indexOf(keySeparator);
    if (at < 0) throw refusal(`no ${JSON.stringify(keySeparator)} ends a key`);
    [key, value] = [line.slice(0, at), line.slice(at + keySeparator.length)];
  }
  if (format === 'lines') return { ...shared, key, value };
  const json = parseJson(value);
  // The text is stored as it was written, since parsing rounds large numbers.
  return { ...shared, key: keyField === undefined ? key : keyIn(json, keyField), value: value.trim() };
}

/** It throws at the first bad line, and names it. */
export async function* recordsIn(
  chunks: AsyncIterable<Buffer>,
  options: InputOptions,
): AsyncGenerator<{ line: number; record: NewRecord }> {
  const { key, partition, delay: delayMs, deliverAt, ttl: ttlMs, priority, dedupId } = options;
  const headers = (options.header ?? []).map(([name, value]) => ({ key: name, value }));
  const shared = { key, partition, delayMs, deliverAt, ttlMs, priority, dedupId, headers };
  wireRecord(shared);
  for await (const { number, text } of linesOf(chunks, options.encoding)) {
    let record: NewRecord;
    try {
      record = recordOf(text, shared, options);
      if (options.format === 'records') wireRecord(record);
    } catch (error) {
      throw refusal(`line ${number}: ${messageOf(error)}`);
    }
    yield { line: number, record };
  }
}
