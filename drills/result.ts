/** What a drill leaves behind. `NAME.json` is a `DrillResult`, and the HTML report is drawn from it alone. */
import { counted } from '#cli/remote/output';

export const RESULT_VERSION = 1;

export type Verdict = 'passed' | 'failed' | 'not run';

export interface Check {
  /** The promise, as a statement that can be true. */
  name: string;
  /** `unjudged` is a time in a quick run. */
  outcome: 'held' | 'missed' | 'unjudged';
  /** What was counted or measured. */
  evidence: string;
}

export interface Figure {
  label: string;
  value: number;
  unit: string;
}

export interface Series {
  /** Series with the same chart share its axes. */
  chart: string;
  name: string;
  unit: string;
  /** Null is a time with nothing to measure. */
  points: [atMs: number, value: number | null][];
}

export interface Mark {
  kind: 'fault' | 'event';
  label: string;
  atMs: number;
  endMs?: number;
}

export interface Table {
  title: string;
  headings: string[];
  rows: (string | number)[][];
  note?: string;
}

export interface DrillResult {
  version: typeof RESULT_VERSION;
  drill: string;
  promise: string;
  form: 'quick' | 'full';
  verdict: Verdict;
  /** Why it was not run. */
  reason?: string;
  startedAt: string;
  durationMs: number;
  setUp: Record<string, string>;
  checks: Check[];
  figures: Record<string, Figure>;
  series: Series[];
  marks: Mark[];
  tables: Table[];
}

/** Three significant digits, or a whole number. */
export function formatNumber(value: number): string {
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString('en-US', digits);
}

export function formatFigure({ value, unit }: Figure): string {
  return `${formatNumber(value)}${/^[×%]?$/.test(unit) ? '' : ' '}${unit}`;
}

/** Such as `4 checks held, 1 not judged`. */
export function tallyOf(checks: readonly Check[]): string {
  const count = (outcome: Check['outcome']): number => checks.filter((check) => check.outcome === outcome).length;
  const others = [
    ...(count('missed') > 0 ? [`${count('missed')} missed`] : []),
    ...(count('unjudged') > 0 ? [`${count('unjudged')} not judged`] : []),
  ];
  return [`${counted(count('held'), 'check')} held`, ...others].join(', ');
}
