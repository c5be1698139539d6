/** `npm run bench`. docs/performance.md describes the method. */
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises';
import { availableParallelism, cpus } from 'node:os';
import { join, resolve } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { messageOf } from '#runtime/errors';
import { MiB } from '#runtime/sizes';
import { drawChart } from './chart.ts';
import { buildLoad } from './load.ts';
import type { Scenario } from './measure.ts';
import { formatNumber, formatTable, summarize, type Outcome, type Samples } from './report.ts';
import { Rig, type Settings } from './rig.ts';
import { ROWS, type Row } from './rows.ts';

const SMOKE_SCALE = 1 / 32;
const CHARTED_PARTS = ['one-broker', 'cluster', 'queues', 'share-groups'];

function positiveInteger(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('It must be a whole number above 0.');
  return Number(text);
}

function json(text: string): object {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

const collect = (value: string, earlier: string[] = []) => [...earlier, value];
const rowNames = [...new Set(ROWS.flatMap(({ name, part }) => [part, name]))];

const options = new Command('npm run bench --')
  .description('Measures Weir and its peers side by side, on this machine.')
  .addOption(new Option('--row <names...>', 'run only these rows or parts; repeatable').choices(rowNames))
  .option('--rounds <count>', 'measured runs of each side (default: 3)', positiveInteger)
  .addOption(new Option('--only <side>', 'leave out the peers, for tuning').choices(['weir']))
  .option('--json <file>', 'also write the results to this file')
  .option('--chart <file>', 'also draw the rows that have a peer, as an SVG')
  .option('--wal-mib <size>', `Weir's WAL in MiB; a bulk run writes four times as much`, positiveInteger, 256)
  .option('--dir <folder>', 'where the servers keep their data while they run; must be on a real disk', '.weir')
  .option('--node-arg <flag>', `a flag for the brokers' Node, as in --node-arg=--cpu-prof; repeatable`, collect)
  .option('--weir-arg <flag>', 'a flag for weir serve, as in --weir-arg=--flush-interval=1s; repeatable', collect)
  .option('--tuning <json>', 'values for the Tuning of broker/settings.ts', json)
  .option('--soak-minutes <count>', 'the length of the part soak', positiveInteger, 30)
  .option('--smoke', 'one tiny round without warming up, which only shows that the rows run')
  .parse()
  .opts();

const settings: Settings = {
  walBytes: options.walMib * MiB,
  scale: options.smoke ? SMOKE_SCALE : 1,
  weirArgs: options.weirArg ?? [],
  nodeArgs: options.nodeArg ?? [],
  tuning: options.tuning ?? {},
  soakMinutes: options.soakMinutes,
};
const rounds = options.rounds ?? (options.smoke ? 1 : 3);
const chosen = ROWS.filter(({ name, part }) =>
  options.row ? options.row.includes(name) || options.row.includes(part) : part !== 'soak',
);

const interruption = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => interruption.abort(new Error('interrupted')));

/** Runs the sides that `rows` compare. Their order is reversed in each round, so that drift favours neither. */
async function runScenario(rig: Rig, scenario: Scenario, rows: Row[]): Promise<Samples> {
  const sides = [...new Set(rows.flatMap((row) => row.sides))].filter(
    (side) => side in scenario.sides && (!options.only || side.startsWith('Weir')),
  );
  const samples: Samples = new Map(sides.map((side) => [side, []]));
  for (
    let round = options.smoke ? 0 : -scenario.warmUpRounds;
    round < Math.min(rounds, scenario.maxRounds ?? rounds);
    round++
  ) {
    for (const side of round % 2 === 0 ? sides : sides.toReversed()) {
      interruption.signal.throwIfAborted();
      const sample = await scenario.sides[side](rig);
      if (round >= 0) samples.get(side).push(sample);
      const figures = Object.entries(sample).flatMap(([name, value]) =>
        value ? `${name}=${formatNumber(value)}` : [],
      );
      console.error(`${scenario.name}, ${round < 0 ? 'warm-up' : `round ${round + 1}`}, ${side}: ${figures.join(' ')}`);
    }
  }
  return samples;
}

/** A stage that fails is reported, and the other stages still run. */
async function runStage(rig: Rig, rows: Row[], outcomes: Map<Row, Outcome>): Promise<void> {
  const report = (error: unknown) => {
    console.error(`The stage "${rows[0].scenario.stage}" failed: ${messageOf(error)}`);
    process.exitCode = 1;
  };
  try {
    for (const scenario of new Set(rows.map((row) => row.scenario))) {
      const itsRows = rows.filter((row) => row.scenario === scenario);
      const samples = await runScenario(rig, scenario, itsRows);
      for (const row of itsRows) outcomes.set(row, summarize(row, samples));
    }
  } catch (error) {
    report(error);
  }
  await rig.close().catch(report);
}

const load = await buildLoad(interruption.signal);
await mkdir(options.dir, { recursive: true });
const outcomes = new Map<Row, Outcome>();
for (const stage of new Set(chosen.map(({ scenario }) => scenario.stage))) {
  if (interruption.signal.aborted) break;
  const rig = new Rig(settings, load, await mkdtemp(join(resolve(options.dir), 'bench-')));
  await runStage(
    rig,
    chosen.filter(({ scenario }) => scenario.stage === stage),
    outcomes,
  );
}

const results = chosen.flatMap((row) => outcomes.get(row) ?? []);
const machine = `${availableParallelism()} cores (${cpus()[0]?.model}), Node ${process.version}`;
const method = options.smoke ? 'smoke run, whose figures mean nothing' : `median of ${rounds}`;
console.log(`\n${machine}; WAL of ${options.walMib} MiB; ${method}.\n\n${formatTable(results)}`);
if (options.json) await writeFile(options.json, `${JSON.stringify(results, null, 2)}\n`);
if (options.chart) {
  const drawn = chosen.filter(({ part }) => CHARTED_PARTS.includes(part)).flatMap((row) => outcomes.get(row) ?? []);
  await writeFile(options.chart, drawChart(drawn.filter(({ ratio }) => ratio !== null)));
}
