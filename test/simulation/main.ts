/** `npm run simulate`: runs many seeds, or replays one. */
import { InvalidArgumentError, Option, program } from 'commander';
import { messageOf } from '#runtime/errors';
import { ACTIVITIES } from './activities/table.ts';
import { addCounts, simulate } from './simulate.ts';

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('It must be a whole number of at most 9 digits.');
  return Number(text);
}

const { seeds, from, seed, verbose, activity } = program
  .name('npm run simulate --')
  .option('--seeds <count>', 'how many seeds to run', wholeNumber, 100)
  .option('--from <seed>', 'the first of them', wholeNumber, 1)
  .option('--seed <seed>', 'run only this one', wholeNumber)
  .addOption(
    new Option('--activity <name>', 'the clients to add to each run').choices(['none', ...Object.keys(ACTIVITIES)]),
  )
  .option('--verbose', 'print every fault, request and log line, with its simulated time')
  .parse()
  .opts();

const [first, count] = seed === undefined ? [from, seeds] : [seed, 1];
const totals: Record<string, number> = {};
let failures = 0;
let simulatedMs = 0;
for (let current = first; current < first + count; current++) {
  try {
    const outcome = await simulate(current, { activity, trace: verbose ? console.log : undefined });
    addCounts(totals, outcome);
    simulatedMs += outcome.simulatedMs;
  } catch (error) {
    failures++;
    console.log(`seed ${current} failed:`, count === 1 ? error : messageOf(error));
  }
}
for (const what of Object.keys(totals).sort()) console.log(`${String(totals[what]).padStart(10)}  ${what}`);
console.log(`${count - failures} of ${count} seeds passed, in ${Math.round(simulatedMs / 1000)} s of simulated time`);
if (failures > 0) console.log('Replay one with: npm run simulate -- --seed SEED --verbose');
process.exitCode = failures > 0 ? 1 : 0;
