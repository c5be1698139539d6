import { exitWith } from './exit.ts';
import { refusal } from './settings/values.ts';

/** A terminal sends Ctrl-C both to Weir and to npm, which passes it on. The echo is not a second request. */
const ECHO_MS = 500;

/** Calls `stop` at the first SIGTERM or SIGINT. The second ends the process at once, with `lastWords`. */
export function onStopSignal(lastWords: string, stop: () => void): void {
  let firstAtMs: number | undefined;
  const onSignal = (): void => {
    if (firstAtMs === undefined) {
      firstAtMs = performance.now();
      stop();
    } else if (performance.now() - firstAtMs > ECHO_MS) {
      exitWith(refusal(lastWords));
    }
  };
  process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
}
