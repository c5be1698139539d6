import type { Sample } from './measure.ts';
import type { Row } from './rows.ts';

/** The samples of a scenario, by side. */
export type Samples = Map<string, Sample[]>;

export function median(values: readonly number[]): number | null {
  if (values.length === 0) return null;
  const sorted = values.toSorted((left, right) => left - right);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** One row's outcome. A side that was not run has null figures. */
export function summarize(row: Row, samples: Samples) {
  const prefix = row.figure.slice(0, row.figure.lastIndexOf('.') + 1);
  const [weir, peer] = row.sides.map((side) => {
    const valuesOf = (figure: string) => (samples.get(side) ?? []).flatMap((sample) => sample[figure] ?? []);
    const runs = valuesOf(row.figure);
    const [serverCpuPerGB, clientCpuPerGB] = ['server', 'client'].map((who) =>
      median(valuesOf(`${prefix}${who}CpuPerGB`)),
    );
    return { value: median(runs), details: { name: side, runs, serverCpuPerGB, clientCpuPerGB } };
  });
  if (row.bound !== undefined) peer.value = row.bound;
  const ratio = weir.value === null || peer.value === null ? null : weir.value / peer.value;
  const { name, better, floor, goal, unit } = row;
  return {
    row: name,
    weir: weir.value,
    peer: peer.value,
    ratio,
    better,
    floor,
    goal,
    unit,
    sides: [weir.details, peer.details],
  };
}

export type Outcome = ReturnType<typeof summarize>;

export function formatNumber(value: number | null): string {
  if (value === null) return '-';
  return value >= 100 ? Math.round(value).toLocaleString('en-US') : value.toPrecision(3);
}

export function verdictOf({ ratio, better, floor, goal }: Outcome): 'goal' | 'floor' | 'MISSED' {
  const meets = (bound: number) => (better === 'higher' ? ratio >= bound : ratio <= bound);
  return meets(goal) ? 'goal' : meets(floor) ? 'floor' : 'MISSED';
}

function formatVerdict(outcome: Outcome): string {
  const { ratio, better, sides } = outcome;
  if (ratio === null) return '-';
  const verdict = verdictOf(outcome);
  const isClientHeavy = better === 'higher' && sides.some((side) => side.clientCpuPerGB > side.serverCpuPerGB);
  return isClientHeavy ? `${verdict} *` : verdict;
}

const HEADINGS = [
  'Row',
  'Unit',
  'Weir',
  'Peer',
  'Peer is',
  'Ratio',
  'Floor',
  'Goal',
  'Meets',
  'Server CPU',
  'Client CPU',
];

const NOTES = [
  'CPU is in seconds per GB: Weir / peer.',
  '* On one side or both, the client used more CPU than the server and may be the limit: compare server CPU.',
];

/** A Markdown table. */
export function formatTable(outcomes: readonly Outcome[]): string {
  const lines = outcomes.map((outcome) => {
    const { row, unit, weir, peer, ratio, better, floor, goal, sides } = outcome;
    const sign = better === 'higher' ? '≥' : '≤';
    const cpu = ['serverCpuPerGB', 'clientCpuPerGB'].map((who) =>
      sides.map((side) => formatNumber(side[who])).join(' / '),
    );
    const figures = [formatNumber(weir), formatNumber(peer), sides[1].name, formatNumber(ratio)];
    return [row, unit, ...figures, `${sign} ${floor}`, `${sign} ${goal}`, formatVerdict(outcome), ...cpu];
  });
  const widths = HEADINGS.map((heading, column) =>
    Math.max(heading.length, ...lines.map((line) => line[column].length)),
  );
  const table = [HEADINGS, widths.map((width) => '-'.repeat(width)), ...lines].map(
    (cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`,
  );
  return [...table, '', ...NOTES].join('\n');
}
