/** The HTML report of one drill. */
import { type DrillResult, formatNumber, type Mark, type Table } from '../result.ts';
import { chart } from './chart.ts';
import { type Html, markup } from './html.ts';
import { badge, checkTable, figureCards, page } from './page.ts';

const secondsOf = (durationMs: number): string => `${(durationMs / 1000).toFixed(1)} s`;

function charts({ series, marks }: DrillResult): Html[] {
  const drawn = series.filter(({ points }) => points.length > 0);
  const times = [
    ...drawn.flatMap(({ points }) => [points[0]![0], points.at(-1)![0]]),
    ...marks.flatMap(({ atMs, endMs }) => [atMs, endMs ?? atMs]),
  ];
  const span = { fromMs: Math.min(...times), toMs: Math.max(...times) };
  const titles = [...new Set(drawn.map((each) => each.chart))];
  const linesOf = (title: string): typeof drawn => drawn.filter((each) => each.chart === title);
  return titles.map((title) => chart(linesOf(title), marks, span));
}

function timeline(marks: readonly Mark[]): Html {
  const rows = marks.map(
    ({ kind, label, atMs, endMs }, index) =>
      markup`<tr><td class="${kind}">${index + 1}</td><td>${label}</td><td class="soft">at ${secondsOf(atMs)}${endMs !== undefined && `, for ${secondsOf(endMs - atMs)}`}</td></tr>`,
  );
  return markup`<section><h2>What happened</h2><table class="checks">${rows}</table></section>`;
}

function tableSection({ title, headings, rows, note }: Table): Html {
  const classOf = (column: number): string => (rows.some((row) => typeof row[column] === 'number') ? 'number' : '');
  const cell = (value: string | number, column: number): Html =>
    markup`<td class="${classOf(column)}">${typeof value === 'number' ? formatNumber(value) : value}</td>`;
  return markup`<section><h2>${title}</h2><table>
<tr>${headings.map((heading, column) => markup`<th class="${classOf(column)}">${heading}</th>`)}</tr>
${rows.map((row) => markup`<tr>${row.map(cell)}</tr>`)}</table>${note && markup`<p class="soft">${note}</p>`}</section>`;
}

export function drillPage(result: DrillResult): string {
  const { drill, promise, form, verdict, reason, startedAt, durationMs, checks, marks } = result;
  const setUp = Object.entries(result.setUp).map(([name, text]) => markup`<dt>${name}</dt><dd>${text}</dd>`);
  return page(
    `Weir drill ${drill}: ${verdict}`,
    markup`<header><p class="soft">Weir drill · ${form} form · ${new Date(startedAt).toUTCString()} · ${secondsOf(durationMs)}</p>
<h1>${drill} ${badge(verdict)}</h1><p class="lead">${promise}</p>${reason && markup`<p class="soft">It did not finish, because ${reason}.</p>`}</header>
${figureCards(Object.values(result.figures))}
${checks.length > 0 && markup`<section><h2>Checks</h2>${checkTable(checks)}</section>`}
${result.tables.map(tableSection)}${charts(result)}${marks.length > 0 && timeline(marks)}
<section><h2>Set-up</h2><dl>${setUp}</dl></section>`,
  );
}
