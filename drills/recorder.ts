/** Collects what a drill finds, on one time axis, and tells the user as it goes. */
import type { Check, DrillResult, Mark, Series, Table } from './result.ts';

export type Findings = Pick<DrillResult, 'setUp' | 'checks' | 'figures' | 'series' | 'marks' | 'tables'>;

const QUOTED_FAULTS = 3;

export class Recorder {
  readonly findings: Findings = { setUp: {}, checks: [], figures: {}, series: [], marks: [], tables: [] };
  private readonly startMs = performance.now();

  constructor(
    private readonly form: DrillResult['form'],
    private readonly onProgress: (line: string, atMs: number) => void,
  ) {}

  /** Since the drill began. */
  nowMs(): number {
    return performance.now() - this.startMs;
  }

  /** A line of progress, which the report leaves out. */
  step(text: string): void {
    this.onProgress(text, this.nowMs());
  }

  /** A fact about the cluster or the load, without which the figures cannot be read. */
  describe(name: string, text: string): void {
    this.findings.setUp[name] = text;
  }

  /** Marks harm on every chart. If it lasts, call the result when it ends. */
  fault(label: string): () => void {
    return this.mark('fault', label);
  }

  /** The same for what is no harm, such as a broker that joins. */
  event(label: string): () => void {
    return this.mark('event', label);
  }

  /** One miss fails the drill, which goes on all the same. */
  check(name: string, holds: boolean, evidence: string): void {
    this.findings.checks.push({ name, outcome: holds ? 'held' : 'missed', evidence });
  }

  /** Holds if there are no `faults`. Otherwise the first few are the evidence. */
  checkNone(name: string, faults: readonly string[], evidence: string): void {
    const rest = faults.length > QUOTED_FAULTS ? [`and ${faults.length - QUOTED_FAULTS} more`] : [];
    this.check(name, faults.length === 0, [...faults.slice(0, QUOTED_FAULTS), ...rest].join('; ') || evidence);
  }

  /** A check on a time or a rate. A quick run is too short for one, so there it is only shown. */
  checkSpeed(name: string, holds: boolean, evidence: string): void {
    const outcome: Check['outcome'] = this.form === 'quick' ? 'unjudged' : holds ? 'held' : 'missed';
    this.findings.checks.push({ name, outcome, evidence });
  }

  /** A headline number. `id` is its key in the JSON. One that could not be measured is left out. */
  figure(id: string, label: string, value: number, unit = ''): void {
    if (Number.isFinite(value)) this.findings.figures[id] = { label, value, unit };
  }

  /** A line on a chart. The result adds a point, by default at the present time. */
  series(chart: string, name: string, unit: string): (value: number | null, atMs?: number) => void {
    const series: Series = { chart, name, unit, points: [] };
    this.findings.series.push(series);
    return (value, atMs = this.nowMs()) => {
      series.points.push([Math.round(atMs), value === null ? null : Number(value.toFixed(3))]);
    };
  }

  table(table: Table): void {
    this.findings.tables.push(table);
  }

  private mark(kind: Mark['kind'], label: string): () => void {
    const mark: Mark = { kind, label, atMs: Math.round(this.nowMs()) };
    this.findings.marks.push(mark);
    this.step(label);
    return () => void (mark.endMs = Math.round(this.nowMs()));
  }
}
