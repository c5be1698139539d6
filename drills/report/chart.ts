/** Series over time as SVG, with the faults marked. */
import { formatNumber, type Mark, type Series } from '../result.ts';
import { type Html, markup } from './html.ts';

const [WIDTH, HEIGHT] = [920, 210];
const PLOT = { left: 58, right: WIDTH - 14, top: 24, bottom: HEIGHT - 24 };
const COLOURS = 4;
/** Values that span more than this factor get a logarithmic axis, or one pause would flatten all the rest. */
const LINEAR_SPAN = 50;

/** Round numbers from 0 to at least `most`. */
function roundTicks(most: number, about: number): number[] {
  const rough = (most || 1) / about;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough)!;
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, at) => at * step);
}

function valueAxis(series: readonly Series[]): { ticks: number[]; yOf: (value: number) => number } {
  const values = series.flatMap(({ points }) => points.flatMap(([, value]) => value ?? [])).sort((a, b) => a - b);
  const [least, most] = [values[0] ?? 0, values.at(-1) ?? 0];
  const place = (share: number): number => Math.round(10 * (PLOT.bottom - share * (PLOT.bottom - PLOT.top))) / 10;
  if (series[0]!.unit !== 'ms' || least <= 0 || most / least < LINEAR_SPAN) {
    const ticks = roundTicks(most, 4);
    return { ticks, yOf: (value) => place(value / ticks.at(-1)!) };
  }
  const [low, high] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
  const ticks = Array.from({ length: high - low + 1 }, (_, at) => 10 ** (low + at));
  return { ticks, yOf: (value) => place((Math.log10(value) - low) / (high - low)) };
}

/** `marks` are numbered from 1, in their order. */
export function chart(series: readonly Series[], marks: readonly Mark[], span: { fromMs: number; toMs: number }): Html {
  const { ticks, yOf } = valueAxis(series);
  const scale = (PLOT.right - PLOT.left) / Math.max(1, span.toMs - span.fromMs);
  const xOf = (atMs: number): number => Math.round(10 * (PLOT.left + (atMs - span.fromMs) * scale)) / 10;
  const colourOf = (index: number): string => `color: var(--s${index % COLOURS})`;

  const grid = ticks.map(
    (tick) => markup`<line class="grid" x1="${PLOT.left}" x2="${PLOT.right}" y1="${yOf(tick)}" y2="${yOf(tick)}"/>
<text x="${PLOT.left - 8}" y="${yOf(tick) + 4}" text-anchor="end">${formatNumber(tick)}</text>`,
  );
  const times = roundTicks(span.toMs, 10)
    .filter((atMs) => atMs >= span.fromMs && atMs <= span.toMs)
    .map((atMs) => markup`<text x="${xOf(atMs)}" y="${HEIGHT - 6}" text-anchor="middle">${atMs / 1000} s</text>`);
  const flags = marks.map(({ kind, label, atMs, endMs = atMs }, index) => {
    const x = xOf(atMs);
    return markup`<g class="${kind}"><title>${label}</title>
<rect x="${x}" y="${PLOT.top}" width="${xOf(endMs) - x}" height="${PLOT.bottom - PLOT.top}"/>
<line x1="${x}" x2="${x}" y1="16" y2="${PLOT.bottom}"/><circle cx="${x}" cy="9" r="8"/>
<text x="${x}" y="12.5" text-anchor="middle">${index + 1}</text></g>`;
  });
  const lines = series.map(({ points }, index) => {
    const steps = points.map(([atMs, value], at) => {
      if (value === null) return '';
      // `h0` draws a dot where a point has no neighbour.
      return (points[at - 1]?.[1] ?? null) === null ? `M${xOf(atMs)} ${yOf(value)}h0` : `L${xOf(atMs)} ${yOf(value)}`;
    });
    return markup`<path class="line" style="${colourOf(index)}" d="${steps}"/>`;
  });
  const legend = series.map(({ name }, index) => markup`<span style="${colourOf(index)}">● ${name}</span>`);
  const { chart: title, unit } = series[0]!;
  return markup`<section><h2>${title} <span class="soft">${unit}</span><span class="legend">${legend}</span></h2>
<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${title} over time">${grid}${times}${flags}${lines}</svg></section>`;
}
