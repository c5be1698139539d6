/** Runs one drill from start to report. */
import { copyFile, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { availableParallelism, tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { Command } from 'commander';
import { printable } from '#cli/remote/output';
import { VERSION } from '#cli/version';
import { messageOf } from '#runtime/errors';
import { type DrillOptions, DRILLS } from './catalog.ts';
import { CannotRun, Drill } from './drill.ts';
import type { Programs } from './local-cluster.ts';
import { Recorder } from './recorder.ts';
import { drillPage } from './report/drill-page.ts';
import { type DrillResult, RESULT_VERSION } from './result.ts';

export interface RunOptions {
  programs?: Programs;
  signal?: AbortSignal;
  /** Told each line of progress. By default they go to standard error. */
  onProgress?: (line: string, drill: Drill) => void;
}

function printProgress(line: string, { report }: Drill): void {
  process.stderr.write(`${(report.nowMs() / 1000).toFixed(1).padStart(6)} s  ${printable(line)}\n`);
}

export async function writeReports(out: string, name: string, value: object, html: string): Promise<void> {
  await writeFile(join(out, `${name}.json`), `${JSON.stringify(value)}\n`);
  await writeFile(join(out, `${name}.html`), html);
}

/** After a miss the brokers' logs are worth more than the rest of the scratch folder. */
async function keepLogs({ clusters }: Drill, prefix: string): Promise<void> {
  const logs = clusters.flatMap(({ all }) => all.map(({ server }) => `${server.dataDir}.log`));
  await Promise.allSettled(logs.map((log) => copyFile(log, `${prefix}-${basename(log)}`)));
}

/** Writes `NAME.json` and `NAME.html` into `options.out`, whatever the verdict. */
export async function runDrill(name: string, options: DrillOptions, runOptions: RunOptions = {}): Promise<DrillResult> {
  const { programs = { weir: process.argv[1]! }, signal = new AbortController().signal } = runOptions;
  const { onProgress = printProgress } = runOptions;
  const entry = DRILLS[name]!;
  const flags = new Command();
  entry.addOptions?.(flags);
  await mkdir(options.out, { recursive: true });
  const [form, startedAt] = [options.quick ? 'quick' : 'full', new Date().toISOString()] as const;
  const scratch = await mkdtemp(join(tmpdir(), 'weir-drill-'));
  const report: Recorder = new Recorder(form, (line) => onProgress(line, drill));
  const drill = new Drill({ ...flags.opts(), ...options }, report, { programs, scratch, signal });
  let reason: string | undefined;
  try {
    await (await entry.load()).run(drill);
  } catch (error) {
    if (drill.signal.aborted) reason = 'it was interrupted';
    else if (error instanceof CannotRun) reason = error.message;
    else report.check('The drill runs to its end', false, messageOf(error));
  }
  report.describe('Machine', `Weir ${VERSION}, Node.js ${process.version}, ${availableParallelism()} cores`);
  const durationMs = Math.round(report.nowMs());
  await drill.end();
  const { findings } = report;
  const hasMissed = findings.checks.some(({ outcome }) => outcome === 'missed');
  if (hasMissed) await keepLogs(drill, join(options.out, name));
  await rm(scratch, { recursive: true, force: true, maxRetries: 3 });

  const verdict = hasMissed ? 'failed' : reason === undefined ? 'passed' : 'not run';
  const head = { drill: name, promise: entry.promise, form, verdict, reason, startedAt, durationMs } as const;
  const result: DrillResult = { version: RESULT_VERSION, ...head, ...findings };
  await writeReports(options.out, name, result, drillPage(result));
  return result;
}
