/** The one page of `weir drill all`. */
import type { Evidence, Gate, GatesResult } from '../gates.ts';
import { tallyOf } from '../result.ts';
import { type Html, markup } from './html.ts';
import { badge, checkTable, figureCards, page } from './page.ts';

function evidence({ drill, verdict, reason, checks, figures, report }: Evidence): Html {
  const name = report === undefined ? markup`${drill}` : markup`<a href="${report}">${drill}</a>`;
  if (reason !== undefined && checks.length === 0)
    return markup`<p class="drill">Drill ${name} was not run, because ${reason}.</p>`;
  return markup`<details class="drill" ${verdict !== 'passed' && 'open'}><summary>Drill ${name}: ${tallyOf(checks)}${reason && `; it stopped because ${reason}`}</summary>
${checkTable(checks)}</details>${figureCards(Object.values(figures))}`;
}

function gateSection({ gate, question, verdict, drills }: Gate): Html {
  return markup`<section id="${gate}"><h2>${gate} ${badge(verdict)} <span class="soft">${question}</span></h2>${drills.map(evidence)}</section>`;
}

export function gatesPage({ form, verdict, startedAt, gates }: GatesResult): string {
  const passed = gates.filter((gate) => gate.verdict === 'passed').length;
  return page(
    `Weir's six gates: ${verdict}`,
    markup`<header><p class="soft">Weir drills · ${form} form · ${new Date(startedAt).toUTCString()}</p>
<h1>Six gates ${badge(verdict)}</h1><p class="lead">${passed} of ${gates.length} passed.${form === 'quick' && ' The quick form checks correctness, and judges no time.'}</p></header>
${gates.map(gateSection)}`,
  );
}
