import { createReadStream } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { type Document, isAlias, isMap, isNode, isScalar, isSeq, LineCounter, parseAllDocuments } from 'yaml';
import { messageOf } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { nearMiss } from './near-miss.ts';
import type { Source } from './sources.ts';
import { keyOf, type Setting, SETTING_NAMES, SETTINGS } from './table.ts';
import { refusal } from './values.ts';

const MAX_FILE_BYTES = MiB;

/** Tells UTF-16 as YAML does: by the byte order mark, or by the zero byte of an ASCII first character. */
function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return 'utf-16le';
  if ((first === 0xfe && second === 0xff) || first === 0) return 'utf-16be';
  return 'utf-8';
}

async function readText(path: string): Promise<string> {
  const bytes = await buffer(createReadStream(path, { end: MAX_FILE_BYTES })).catch((error: unknown) => {
    throw refusal(`cannot read the config file ${path}: ${messageOf(error)}`);
  });
  if (bytes.length > MAX_FILE_BYTES) throw refusal(`the config file ${path} is larger than 1 MiB`);
  return new TextDecoder(encodingOf(bytes)).decode(bytes).replace(/\r\n?/g, '\n');
}

/** The text of a value as it was written, so that `zone: 01` and `zone: no` stay what they are. Undefined for null. */
function textOf(node: unknown, place: { document: Document; setting: Setting; origin: string }): string | undefined {
  const value = isAlias(node) ? node.resolve(place.document) : node;
  if (isSeq(value) && place.setting.kind === 'list' && value.items.every(isScalar)) {
    return value.items.map((item) => item.source).join(',') || undefined;
  }
  if (value === null || (isScalar(value) && value.value === null)) return undefined;
  if (!isScalar(value)) throw refusal(`${place.origin} takes one plain value`);
  if (value.source?.includes('\uFFFD')) throw refusal(`${place.origin} is not UTF-8 text; save the file as UTF-8`);
  return value.source;
}

/** Reads a YAML file of `flag-name: value` lines. Every refusal names the line. */
export async function configFileSource(path: string): Promise<Source> {
  const lineCounter = new LineCounter();
  const at = (offset = 0): string => `${path}, line ${lineCounter.linePos(offset).line}`;
  const content = await readText(path);
  const documents = parseAllDocuments(content, { lineCounter, prettyErrors: false, uniqueKeys: false });
  // Text pasted from a web page has these, and YAML's own error does not name them.
  const noBreakSpace = content.search(/^ *(?:[\w-]+: *)?\u00A0/m);
  if (noBreakSpace >= 0) throw refusal(`${at(noBreakSpace)} has a no-break space (U+00A0); type a plain space`);
  const source: Source = {};
  const seen = new Set<string>();
  for (const document of documents) {
    const [error] = document.errors;
    if (error) throw refusal(`${at(error.pos[0])} is not valid YAML: ${error.message}`);
    const { contents } = document;
    if (contents === null || (isScalar(contents) && contents.value === null)) continue;
    if (!isMap(contents)) throw refusal(`${at(contents.range[0])}: expected lines such as "wal-size: 1GiB"`);
    for (const pair of contents.items) {
      const key = String(isScalar(pair.key) ? pair.key.source : pair.key);
      const line = at(isNode(pair.key) ? pair.key.range[0] : undefined);
      const name = nearMiss(key, SETTING_NAMES);
      if (name === undefined || keyOf(name) !== key) {
        const hint =
          name === undefined ? 'the keys are the flags in weir serve --help' : `did you mean ${keyOf(name)}?`;
        throw refusal(`${line}: unknown key ${JSON.stringify(key.slice(0, 100))}; ${hint}`);
      }
      const origin = `${line}: ${key}`;
      if (seen.has(key)) throw refusal(`${origin} is set twice`);
      seen.add(key);
      const text = textOf(pair.value, { document, setting: SETTINGS[name], origin });
      if (text !== undefined && text !== '') source[name] = { text, origin };
    }
  }
  return source;
}
