/** `npm run simulate`: runs many seeds, or replays one. */
import { InvalidArgumentError, Option, program } from 'commander';
import { messageOf } from '#runtime/errors';
import { ACTIVITIES } from './activities/table.ts';
import { bundleSimulator, SAFEGUARDS } from './bundle.ts';
import { addCounts, ALL_FAULTS } from './simulate.ts';

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError('It must be a whole number of at most 9 digits.');
  return Number(text);
}

const { seeds, from, seed, verbose, activity, setUp, faults, without } = program
  .name('npm run simulate --')
  .option('--seeds <count>', 'how many seeds to run', wholeNumber, 100)
  .option('--from <seed>', 'the first of them', wholeNumber, 1)
  .option('--seed <seed>', 'run only this one', wholeNumber)
  .addOption(
    new Option('--activity <name>', 'the clients to add to each run').choices(['none', ...Object.keys(ACTIVITIES)]),
  )
  .addOption(new Option('--set-up <kind>', 'by default, lone for odd seeds').choices(['lone', 'cluster']))
  .addOption(new Option('--faults <name...>', 'draw only from these').choices(Object.keys(ALL_FAULTS)))
  .addOption(new Option('--without <safeguard>', 'cut this out of a cluster').choices(Object.keys(SAFEGUARDS)))
  .option('--verbose', 'print every fault, request and log line, with its simulated time')
  .parse()
  .opts();

const [first, count] = seed === undefined ? [from, seeds] : [seed, 1];
const { simulate } = await bundleSimulator({ without });
const options = {
  activity,
  setUp: without ? 'cluster' : setUp,
  faults: faults ?? SAFEGUARDS[without]?.faults,
  trace: verbose ? console.log : undefined,
};
const totals: Record<string, number> = {};
let failures = 0;
let simulatedMs = 0;
for (let current = first; current < first + count; current++) {
  try {
    const outcome = await simulate(current, options);
    addCounts(totals, outcome);
    simulatedMs += outcome.simulatedMs;
  } catch (error) {
    failures++;
    console.log(`seed ${current} failed:`, count === 1 ? error : messageOf(error));
  }
}
for (const what of Object.keys(totals).sort()) console.log(`${String(totals[what]).padStart(10)}  ${what}`);
console.log(`${count - failures} of ${count} seeds passed, in ${Math.round(simulatedMs / 1000)} s of simulated time`);
if (failures > 0) console.log('Replay one with the same options and: --seed SEED --verbose');
process.exitCode = failures > 0 ? 1 : 0;
