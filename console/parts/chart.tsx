import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { UNKNOWN, duration, short } from '../format.ts';
import type { Point } from '../history.ts';
import { Card } from './layout.tsx';

const LEAST_SPAN_MS = 20_000;
/** A line is broken where nothing was measured for this long. */
const GAP_MS = 8000;

interface ChartProps<Name extends string> {
  title: string;
  points: Point<Name>[];
  /** The label of each line. */
  lines: Partial<Record<Name, string>>;
  format?: (value: number) => string;
}

/** The least round number that is at or above `value`, and whose half is round too. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

function runsOf<P extends { atMs: number }>(points: P[]): P[][] {
  const runs: P[][] = [];
  for (const point of points) {
    const run = runs.at(-1);
    if (run && point.atMs - run.at(-1)!.atMs < GAP_MS) run.push(point);
    else runs.push([point]);
  }
  return runs;
}

/** Lines over time. The legend gives the latest values, or those under the pointer. */
export function Chart<Name extends string>({ title, points, lines, format = short }: ChartProps<Name>): JSX.Element {
  const [pointer, setPointer] = useState<number>();
  const names = Object.keys(lines) as Name[];
  const endMs = points.at(-1)?.atMs ?? 0;
  const spanMs = Math.max(LEAST_SPAN_MS, endMs - (points[0]?.atMs ?? 0));
  const top = roundUp(Math.max(4, ...points.flatMap((point) => names.map((name) => point[name] * 1.05))));
  const x = ({ atMs }: Point<Name>): number => 100 - (100 * (endMs - atMs)) / spanMs;
  const shown = (pointer === undefined ? undefined : points.find((point) => x(point) >= pointer)) ?? points.at(-1);

  const legend = names.map((name, index) => (
    <span class={`legend line-${index}`}>
      {lines[name]} <b>{shown ? format(shown[name]) : UNKNOWN}</b>
    </span>
  ));
  const shapes = names.flatMap((name, index) =>
    runsOf(points).map((run) => {
      const line = run.map((point) => `${x(point)},${100 - (100 * point[name]) / top}`).join(' ');
      return (
        <g class={`line-${index}`}>
          <polygon points={`${x(run[0]!)},100 ${line} ${x(run.at(-1)!)},100`} />
          {/* A lone point is drawn twice, which makes a dot. */}
          <polyline points={run.length === 1 ? `${line} ${line}` : line} />
        </g>
      );
    }),
  );
  const follow = ({ currentTarget, clientX }: JSX.TargetedPointerEvent<SVGSVGElement>): void => {
    const { left, width } = currentTarget.getBoundingClientRect();
    setPointer((100 * (clientX - left)) / width);
  };
  return (
    <Card title={title} actions={legend}>
      <div class="chart">
        <div class="values">
          {[top, top / 2, 0].map((value) => (
            <span>{format(value)}</span>
          ))}
        </div>
        <svg
          viewBox="0 0 100 100"
          preserveAspectRatio="none"
          role="img"
          aria-label={`${title}, over time`}
          onPointerMove={follow}
          onPointerLeave={() => setPointer(undefined)}
        >
          <path class="grid" d="M0 0H100M0 50H100M0 100H100" />
          {shapes}
          {pointer !== undefined && shown && <path class="pointer" d={`M${x(shown)} 0V100`} />}
        </svg>
        <div class="times">
          <span>{duration(spanMs)} ago</span>
          <span>now</span>
        </div>
      </div>
    </Card>
  );
}
