/** The frame of a report: one file, with no script and nothing to fetch. */
import { type Check, type Figure, formatNumber, type Verdict } from '../result.ts';
import { Html, markup } from './html.ts';

const STYLE = `
:root { color-scheme: light dark; --page: #f5f7f9; --card: #fff; --ink: #16212b; --soft: #5b6b79; --rule: #dfe5ea;
  --good: #13795b; --bad: #c62f3e; --idle: #8a6a12; --s0: #1769c2; --s1: #12a08a; --s2: #8e54c9; --s3: #d07d12; }
@media (prefers-color-scheme: dark) { :root { --page: #0f151b; --card: #18212a; --ink: #e6edf3; --soft: #93a3b1;
  --rule: #2a3743; --good: #3fbf92; --bad: #f2707c; --idle: #d9b44a; --s0: #5aa7f5; --s1: #3ccfb6; --s2: #b88af0; --s3: #f0a94a; } }
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--ink); font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 1000px; margin: 0 auto; padding: 36px 20px 56px; }
header { margin-bottom: 24px; }
h1 { margin: 2px 0 6px; font-size: 32px; letter-spacing: -0.02em; }
h1, h2 { display: flex; align-items: center; gap: 12px; }
h2 { margin: 0 0 10px; font-size: 16px; }
p { margin: 0; } a { color: var(--s0); }
.soft, dt, th { color: var(--soft); }
.lead { font-size: 17px; }
section, .figure { background: var(--card); border: 1px solid var(--rule); border-radius: 10px; }
section { margin-top: 14px; padding: 18px 20px; overflow-x: auto; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: 10px; }
section .figures { margin: 12px 0; }
.figure { padding: 12px 16px; font-size: 13px; color: var(--soft); }
.figure b { font-size: 25px; font-weight: 650; color: var(--ink); }
.badge { padding: 2px 12px; border-radius: 99px; font-size: 13px; font-weight: 650; letter-spacing: 0; color: var(--card); background: var(--idle); }
.badge.passed { background: var(--good); } .badge.failed { background: var(--bad); }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
td, th { padding: 7px 14px 7px 0; text-align: left; vertical-align: top; border-top: 1px solid var(--rule); overflow-wrap: break-word; }
th { border: 0; font-size: 13px; font-weight: 600; } .number { text-align: right; }
.checks td:first-child { width: 26px; font-weight: 700; } .checks td:nth-child(2) { width: 42%; }
.held { color: var(--good); } .missed { color: var(--bad); } .unjudged { color: var(--idle); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 4px 20px; margin: 0; } dd { margin: 0; }
.drill { margin-top: 8px; } summary { cursor: pointer; } h2 > .soft { font-weight: 400; } h2::first-letter { text-transform: uppercase; }
.legend { margin-left: auto; font-size: 13px; font-weight: 400; } .legend span { margin-left: 14px; }
svg { display: block; width: 100%; min-width: 560px; font-size: 11px; } svg text { fill: var(--soft); }
.grid { stroke: var(--rule); } .line { fill: none; stroke: currentColor; stroke-width: 1.7; stroke-linejoin: round; stroke-linecap: round; }
.fault { color: var(--bad); } .event { color: var(--soft); }
g rect { fill: currentColor; opacity: 0.09; } g line { stroke: currentColor; stroke-dasharray: 3 3; }
g circle { fill: currentColor; } svg g text { fill: var(--card); font-size: 10px; font-weight: 700; }
`;

const SIGNS: Record<Check['outcome'], string> = { held: '✓', missed: '✗', unjudged: '–' };

export function page(title: string, body: Html): string {
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title><style>${new Html(STYLE)}</style></head>
<body><main>${body}</main></body></html>
`.source;
}

export function badge(verdict: Verdict): Html {
  return markup`<span class="badge ${verdict}">${verdict}</span>`;
}

export function figureCards(figures: readonly Figure[]): Html {
  const cards = figures.map(
    ({ label, value, unit }) => markup`<div class="figure"><b>${formatNumber(value)}</b> ${unit}<br>${label}</div>`,
  );
  return markup`${cards.length > 0 && markup`<div class="figures">${cards}</div>`}`;
}

export function checkTable(checks: readonly Check[]): Html {
  const rows = checks.map(({ name, outcome, evidence }) => {
    const remark = outcome === 'unjudged' ? ' (a quick run judges no time)' : '';
    return markup`<tr><td class="${outcome}" aria-label="${outcome}">${SIGNS[outcome]}</td><td>${name}</td><td class="soft">${evidence}${remark}</td></tr>`;
  });
  return markup`<table class="checks">${rows}</table>`;
}
