/** Draws the rows that have a peer, as an SVG. A bar to the right of 1 is in Weir's favour, whichever way a row counts. */
import { formatNumber, type Outcome, verdictOf } from './report.ts';

const WIDTH = 900;
const LINE = 26;
const TOP = 64;
const PLOT = { left: 190, right: 600 };
const TICKS = [0.25, 0.5, 1, 2, 4, 8, 16];
const COLOURS = { goal: '#1a7f64', floor: '#4477bb', MISSED: '#c8553d' };
const INK = '#24292f';
const FAINT = '#d8dee4';

function xOf(lead: number): number {
  const [least, most] = [TICKS[0] / 1.5, TICKS.at(-1)];
  const share = Math.log(Math.min(Math.max(lead, least), most) / least) / Math.log(most / least);
  return Math.round(PLOT.left + share * (PLOT.right - PLOT.left));
}

function text(x: number, y: number, content: string, anchor = 'start'): string {
  const escaped = content.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
  return `<text x="${x}" y="${y + 4}" text-anchor="${anchor}">${escaped}</text>`;
}

const bar = (x: number, y: number, width: number, colour: string) =>
  `<rect x="${x}" y="${y - 7}" width="${width}" height="14" fill="${colour}"/>`;
const goalMark = (x: number, y: number) => `<path d="M${x} ${y - 10}v20" stroke="${INK}" stroke-width="2"/>`;

function drawRow(outcome: Outcome, y: number): string[] {
  const { row, weir, peer, ratio, better, goal, unit, sides } = outcome;
  const leadOf = (value: number) => (better === 'higher' ? value : 1 / value);
  const [from, to] = [xOf(1), xOf(leadOf(ratio))].sort((left, right) => left - right);
  return [
    text(PLOT.left - 12, y, row, 'end'),
    bar(from, y, Math.max(to - from, 2), COLOURS[verdictOf(outcome)]),
    goalMark(xOf(leadOf(goal)), y),
    text(PLOT.right + 14, y, `${formatNumber(weir)} / ${formatNumber(peer)} ${unit}, ${sides[1].name}`),
  ];
}

export function drawChart(outcomes: readonly Outcome[]): string {
  const bottom = TOP + LINE * (outcomes.length - 0.5);
  const legend = { 'meets its goal': COLOURS.goal, 'meets its floor': COLOURS.floor, 'misses both': COLOURS.MISSED };
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 44}" font-family="sans-serif" font-size="13" fill="${INK}">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    text((PLOT.left + PLOT.right) / 2, 16, 'How many times better Weir is than its peer', 'middle'),
    text(PLOT.right + 14, 16, 'Weir / peer'),
    ...TICKS.flatMap((tick) => [
      `<path d="M${xOf(tick)} ${TOP - 16}V${bottom}" stroke="${tick === 1 ? '#8c959f' : FAINT}"/>`,
      text(xOf(tick), TOP - 26, `${tick}×`, 'middle'),
    ]),
    ...outcomes.flatMap((outcome, at) => drawRow(outcome, TOP + LINE * at)),
    ...Object.entries(legend).flatMap(([label, colour], at) => [
      bar(PLOT.left + 140 * at, bottom + 24, 14, colour),
      text(PLOT.left + 140 * at + 20, bottom + 24, label),
    ]),
    goalMark(PLOT.left + 420, bottom + 24),
    text(PLOT.left + 430, bottom + 24, 'the goal'),
    '</svg>\n',
  ].join('\n');
}
