/** The values that topic, queue, group and record commands take and show. */
import type { PartitionOffset, Position } from '#client/index';
import { parsedBy } from '../arguments.ts';
import { durationBetween, integerBetween, refusal } from '../settings/values.ts';
import { table } from './output.ts';

export const POSITIONS = 'earliest, latest, an age (2h), a time (2030-01-31T09:00Z) or PARTITION:OFFSET,...';

const anyDuration = durationBetween('0ms', '36500d');
const anyOffset = integerBetween('0', `${Number.MAX_SAFE_INTEGER}`);
const anyCount = integerBetween('0', `${2 ** 31 - 1}`);
const TIME = /^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d(:\d\d(\.\d+)?)?\s?(Z|[+-]\d\d:?\d\d)$/i;

/** A zone is required, since the reader's and the broker's may differ. */
export function readTime(text: string): Date {
  const day = TIME.exec(text)?.[1];
  const time = new Date(day ? text.toUpperCase().replace(' ', 'T').replace(' ', '') : NaN);
  // Date takes the 31st of February for a day in March.
  if (Number.isNaN(time.getTime()) || !new Date(day!).toISOString().startsWith(day!)) {
    throw refusal('expected a date and time with a zone, such as 2030-01-31T09:00Z or 2030-01-31T09:00:00+01:00');
  }
  return time;
}

function readPosition(text: string): Position {
  const word = text.toLowerCase();
  if (word === 'earliest' || word === 'latest') return word;
  if (/^\d{4}-/.test(text)) return readTime(text);
  if (/^\d+:\d+(\s*,\s*\d+:\d+)*$/.test(text)) {
    return text.split(/\s*,\s*/).map((pair) => {
      const [partition, offset] = pair.split(':');
      return { partition: anyCount(partition!), offset: anyOffset(offset!) };
    });
  }
  const age = /^-?(\d.*?[a-z])(\s+ago)?$/.exec(word)?.[1];
  if (age === undefined) throw refusal(`expected ${POSITIONS}`);
  return new Date(Math.max(0, Date.now() - anyDuration(age)));
}

export const parsePosition = parsedBy(readPosition);
export const parseTime = parsedBy(readTime);
export const parseDuration = parsedBy((text) => (text === '0' ? 0 : anyDuration(text)));
export const parseCount = parsedBy(anyCount);
export const parsePositive = parsedBy(integerBetween('1', `${2 ** 31 - 1}`));

export const parseNumber = parsedBy((text) => {
  if (!/^(\d+\.?\d*|\.\d+)$/.test(text)) throw refusal('expected a number such as 10 or 0.5');
  return Number(text);
});

export const parsePair = parsedBy((text): [string, string] => {
  const at = text.indexOf('=');
  if (at < 1) throw refusal('expected NAME=VALUE');
  return [text.slice(0, at), text.slice(at + 1)];
});

/** For an option or argument that may be given many times. */
export function repeated<T>(parse: (text: string) => T): (text: string, earlier?: T[]) => T[] {
  return (text, earlier = []) => [...earlier, parse(text)];
}

const TIME_UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 });

/** In at most two units, such as `1h30m`. */
export function formatDuration(durationMs: number): string {
  const first = TIME_UNITS.findIndex(([, unitMs]) => durationMs >= unitMs);
  if (first < 0) return '0s';
  let [text, restMs] = ['', durationMs];
  for (const [unit, unitMs] of TIME_UNITS.slice(first, first + 2)) {
    if (restMs >= unitMs) text += `${Math.floor(restMs / unitMs)}${unit}`;
    restMs %= unitMs;
  }
  return text;
}

export function formatSize(sizeBytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, sizeBytes)) / 10));
  return power === 0 ? `${sizeBytes} B` : `${(sizeBytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}iB`;
}

export function offsetTable(heading: string, offsets: readonly PartitionOffset[]): string[] {
  return table(
    ['PARTITION', heading],
    offsets.map(({ partition, offset }) => [partition, offset]),
  );
}
