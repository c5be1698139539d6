import type { Command } from 'commander';
import { nodeClock } from '#runtime/node/clock';
import { banner } from './banner.ts';
import { exitWith } from './exit.ts';
import { planBroker } from './settings/plan.ts';
import { environmentSource, type Flags, flagSource, parseTuning, resolveSettings } from './settings/sources.ts';
import { keyOf, type Setting, SETTINGS } from './settings/table.ts';
import { refusal } from './settings/values.ts';
import { VERSION } from './version.ts';

/** A terminal sends Ctrl-C both to Weir and to npm, which passes it on. The echo is not a second request. */
const ECHO_MS = 500;
const STOPPED_EARLY = 'stopped before all was flushed; keep the data folder, and the next start recovers the rest';

/** Calls `stop` at the first SIGTERM or SIGINT. The second ends the process at once. */
function onStopSignal(stop: () => void): void {
  let firstAtMs: number | undefined;
  const onSignal = (): void => {
    if (firstAtMs === undefined) {
      firstAtMs = performance.now();
      stop();
    } else if (performance.now() - firstAtMs > ECHO_MS) {
      exitWith(refusal(STOPPED_EARLY));
    }
  };
  process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
}

async function serve({ config = process.env.WEIR_CONFIG, ...flags }: Flags & { config?: string }): Promise<void> {
  const sources = [flagSource(flags), environmentSource(process.env)];
  if (config) sources.push(await (await import('./settings/config-file.ts')).configFileSource(config));
  const plan = planBroker(resolveSettings(sources));
  const tuning = parseTuning(process.env.WEIR_TUNING);

  // A signal during the start takes effect after it, so that a recovered WAL is flushed too.
  let isStarting = true;
  const stopRequested = new Promise<void>((resolve) => {
    onStopSignal(() => {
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
  const command = program
    .command('serve')
    .description('Run a broker.')
    .option('--config <file>', 'YAML file whose keys are these flags')
    .addHelpText(
      'after',
      '\nEach flag is also a variable: --wal-size is WEIR_WAL_SIZE. Flags win, then variables, then the file.',
    )
    .action(serve);
  for (const [name, { argument, help, default: fallback }] of Object.entries<Setting>(SETTINGS)) {
    if (argument === undefined) command.option(`--${keyOf(name)}`, help);
    else command.option(`--${keyOf(name)} <${argument}>`, fallback ? `${help} (default: ${fallback})` : help);
  }
}
