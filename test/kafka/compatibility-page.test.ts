import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { PAGE, withCurrentTable } from '../../scripts/generate-compatibility.ts';
import { weirOnly, wire } from './broker.ts';

const page = readFileSync(PAGE, 'utf8');

test('docs/compatibility.md is current; if not, run `npm run generate:compatibility`', () => {
  expect(page).toBe(withCurrentTable(page));
});

weirOnly('it lists exactly what a running broker advertises', () => {
  const listed = [...page.matchAll(/^\| \w+ \| (\d+) \| (\d+)(?:–(\d+))? \|$/gm)].map(([, key, min, max = min]) => ({
    apiKey: Number(key),
    minVersion: Number(min),
    maxVersion: Number(max),
  }));
  expect(listed).toEqual([...wire.advertised.values()].sort((a, b) => a.apiKey - b.apiKey));
});
