/** What `weir drill` prints, and how it exits. */
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { printResult, table } from '#cli/remote/output';
import { onStopSignal } from '#cli/stop-signal';
import { type DrillOptions, DRILLS } from './catalog.ts';
import { type Evidence, type Gate, GATES, type GatesResult, verdictOf } from './gates.ts';
import { gatesPage } from './report/gates-page.ts';
import { type DrillResult, formatFigure, RESULT_VERSION, tallyOf, type Verdict } from './result.ts';
import { runDrill, writeReports } from './run.ts';

export interface AllOptions extends DrillOptions {
  skip?: string[];
}

const EXIT_CODES: Record<Verdict, number> = { passed: 0, failed: 1, 'not run': 2 };
const WORDS = { held: 'ok  ', missed: 'MISS', unjudged: '-   ' };

function resultLines({ drill, verdict, reason, checks, figures, tables }: DrillResult): string[] {
  const width = Math.max(...Object.values(figures).map(({ label }) => label.length));
  return [
    ...tables.flatMap(({ title, headings, rows, note }) => [
      '',
      title,
      ...table(headings, rows),
      ...(note ? [note] : []),
    ]),
    '',
    ...Object.values(figures).map((figure) => `${figure.label.padEnd(width)}  ${formatFigure(figure)}`),
    '',
    ...checks.map(({ name, outcome, evidence }) => `${WORDS[outcome]}  ${name}: ${evidence}`),
    '',
    `Drill ${drill}: ${verdict}${reason === undefined ? '' : `, because ${reason}`}.`,
  ].filter((line, at, lines) => line !== '' || lines[at - 1] !== '');
}

function stopSignal(): AbortSignal {
  const stop = new AbortController();
  onStopSignal('stopped without a report', () => stop.abort());
  return stop.signal;
}

/** Clients of brokers that are gone may still be retrying, so the process does not end by itself. */
function exit(verdict: Verdict): void {
  process.stdout.write('', () => process.exit(EXIT_CODES[verdict]));
}

export async function runOne(name: string, options: DrillOptions): Promise<void> {
  const result = await runDrill(name, options, { signal: stopSignal() });
  printResult(options, result, () => [...resultLines(result), `Report: ${join(options.out, `${name}.html`)}`]);
  exit(result.verdict);
}

async function evidenceOf(drill: string, options: AllOptions, signal: AbortSignal): Promise<Evidence> {
  const notRun = (reason: string): Evidence => ({ drill, verdict: 'not run', reason, checks: [], figures: {} });
  if (!Object.hasOwn(DRILLS, drill)) return notRun('this release has no such drill');
  if (options.skip?.includes(drill)) return notRun('--skip names it');
  if (signal.aborted) return notRun('the run was interrupted');
  process.stderr.write(`Drill ${drill}\n`);
  const { verdict, reason, checks, figures } = await runDrill(drill, options, { signal });
  return { drill, verdict, reason, checks, figures, report: `${drill}.html` };
}

function evidenceLines({ drill, reason, checks, figures }: Evidence): string[] {
  return [
    `  ${drill}: ${reason === undefined ? tallyOf(checks) : `not run, because ${reason}`}`,
    ...Object.values(figures).map((figure) => `    ${figure.label}: ${formatFigure(figure)}`),
    ...checks.flatMap(({ name, outcome, evidence }) => (outcome === 'missed' ? `    MISS ${name}: ${evidence}` : [])),
  ];
}

export async function runAll(options: AllOptions): Promise<void> {
  await mkdir(options.out, { recursive: true });
  const [signal, startedAt] = [stopSignal(), new Date().toISOString()];
  const gates: Gate[] = [];
  for (const [gate, { question, drills: names }] of Object.entries(GATES)) {
    const drills: Evidence[] = [];
    for (const name of names) drills.push(await evidenceOf(name, options, signal));
    gates.push({ gate, question, verdict: verdictOf(drills), drills });
  }
  const form = options.quick ? 'quick' : 'full';
  const result: GatesResult = { version: RESULT_VERSION, form, verdict: verdictOf(gates), startedAt, gates };
  await writeReports(options.out, 'all', result, gatesPage(result));
  printResult(options, result, () => [
    ...gates.flatMap(({ gate, verdict, question, drills }) => [
      '',
      `${verdict.toUpperCase()}  ${gate}: ${question}`,
      ...drills.flatMap(evidenceLines),
    ]),
    '',
    `Report: ${join(options.out, 'all.html')}`,
  ]);
  exit(result.verdict);
}
