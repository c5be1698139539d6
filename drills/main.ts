/** What `weir drill` prints, and how it exits. */
import { join } from 'node:path';
import { printResult, table } from '#cli/remote/output';
import { onStopSignal } from '#cli/stop-signal';
import type { DrillOptions } from './catalog.ts';
import { type DrillResult, formatFigure, type Verdict } from './result.ts';
import { runDrill } from './run.ts';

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
