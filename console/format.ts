const WHOLE = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const BYTE_UNITS = ['B', 'kB', 'MB', 'GB', 'TB', 'PB'];
const TIME_UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
] as const;

/** What stands for a figure that is not known. */
export const UNKNOWN = '–';

export function count(value: number | null | undefined): string {
  return value == null ? UNKNOWN : WHOLE.format(value);
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

export function short(value: number): string {
  return SHORT.format(value);
}

export function bytes(value: number | undefined): string {
  if (value === undefined) return UNKNOWN;
  const power = value < 1 ? 0 : Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log10(value) / 3));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${BYTE_UNITS[power]}`;
}

export function duration(ms: number | null | undefined): string {
  if (ms == null) return UNKNOWN;
  const [unit, unitMs] = TIME_UNITS.find(([, least]) => ms >= 2 * least) ?? ['s', 1000];
  return `${Number((ms / unitMs).toFixed(ms < 10 * unitMs ? 1 : 0))} ${unit}`;
}

/** In the browser's zone. A record's timestamp can be any number. */
export function time(ms: number): string {
  const date = new Date(ms);
  if (ms < 0 || Number.isNaN(date.getTime())) return String(ms);
  return date.toLocaleString('sv');
}
