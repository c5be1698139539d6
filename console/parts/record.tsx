/** A record's contents. They only ever become text nodes. */
import type { JSX } from 'preact';
import type { Content, RecordContents } from '#gateway/http/console/shapes';
import { bytes, counted } from '../format.ts';
import { Badge } from './layout.tsx';

const PREVIEW_LENGTH = 200;
const MAX_INDENT = 12;
const JSON_TOKENS = /"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[[\]{},:]|\s+/g;

/** Changes white space only. Parsing and printing would round long numbers. */
export function indented(text: string): string {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (step: number): string => `\n${'  '.repeat(Math.min((depth += step), MAX_INDENT))}`;
  return text.replace(JSON_TOKENS, (token) => {
    if (token === '{' || token === '[') return token + newLine(1);
    if (token === '}' || token === ']') return newLine(-1) + token;
    if (token === ',') return token + newLine(0);
    return token === ':' ? ': ' : token.trim();
  });
}

export function Preview({ of }: { of: Content | null }): JSX.Element {
  if (!of?.sizeBytes) return <i class="muted">{of ? 'empty' : 'null'}</i>;
  return (
    <code class="preview">
      {of.form !== 'text' && <Badge>{of.schema ?? 'hex'}</Badge>}
      {of.text.slice(0, PREVIEW_LENGTH)}
    </code>
  );
}

function Whole({ label, of }: { label: string; of: Content | null }): JSX.Element | null {
  if (!of) return null;
  return (
    <>
      <h3>
        {label} · {bytes(of.sizeBytes)}
        {of.isCut && ' · only its start is shown'}
      </h3>
      <pre>{indented(of.text)}</pre>
    </>
  );
}

/** The start of the value, which opens into the whole record. */
export function RecordDetails({ of: { key, value, headers, headerCount } }: { of: RecordContents }): JSX.Element {
  const lines = headers.map((each) => `${each.key}: ${each.value?.text ?? 'null'}${each.value?.isCut ? '…' : ''}`);
  return (
    <details>
      <summary>
        <Preview of={value} />
      </summary>
      <Whole label="Key" of={key} />
      <Whole label="Value" of={value} />
      {headerCount > 0 && (
        <>
          <h3>
            {counted(headerCount, 'header')}
            {headerCount > headers.length && ` · only the first ${headers.length} are shown`}
          </h3>
          <pre>{lines.join('\n')}</pre>
        </>
      )}
    </details>
  );
}
