import type { Command } from 'commander';
import { nodeClock } from '#runtime/node/clock';
import { banner } from './banner.ts';
import { exitWith } from './exit.ts';
import { addSettingOptions, planFrom, type SettingFlags } from './settings/command.ts';
import { parseTuning } from './settings/sources.ts';
import { refusal } from './settings/values.ts';
import { onStopSignal } from './stop-signal.ts';
import { VERSION } from './version.ts';

const STOPPED_EARLY = 'stopped before all was flushed; keep the data folder, and the next start recovers the rest';

async function serve(flags: SettingFlags): Promise<void> {
  const plan = await planFrom(flags);
  const tuning = parseTuning(process.env.WEIR_TUNING);

  // A signal during the start takes effect after it, so that a recovered WAL is flushed too.
  let isStarting = true;
  const stopRequested = new Promise<void>((resolve) => {
    onStopSignal(STOPPED_EARLY, () => {
      process.stdout.write('Stopping: flushing everything to the bucket. A second signal exits at once.\n');
      nodeClock.after(plan.drainTimeout, () => isStarting && exitWith(refusal(STOPPED_EARLY)));
      resolve();
    });
  });
  const { launchBroker } = await import('./start-broker.ts');
  const broker = await launchBroker(plan, { tuning, onFatal: exitWith });
  isStarting = false;
  process.stdout.write(banner(plan, VERSION, broker.listeners));

  await stopRequested;
  await broker.stop();
  process.stdout.write('Stopped. Everything is in the bucket.\n', () => process.exit(0));
}

export function addServeCommand(program: Command): void {
  addSettingOptions(program.command('serve'))
    .description('Run a broker.')
    .addHelpText(
      'after',
      '\nEach flag is also a variable: --wal-size is WEIR_WAL_SIZE. Flags win, then variables, then the file.',
    )
    .action(serve);
}
