import { writeSync } from 'node:fs';
import { kindOf, messageOf } from '#runtime/errors';

const STDERR = 2;

/** The first frame of the stack, which is enough to find a bug from a one-line report. */
function placeOf(error: unknown): string {
  const frame = error instanceof Error ? /^\s+(at .*)$/m.exec(error.stack ?? '')?.[1] : undefined;
  return frame === undefined ? '' : ` (${frame})`;
}

/** Says why in one line and ends the process at once. Whatever was acknowledged is on disk already. */
export function exitWith(error: unknown): never {
  const fromSystem = error instanceof Error && 'syscall' in error;
  const isBug = kindOf(error) === 'bug' && !fromSystem;
  const line = isBug ? `internal error: ${messageOf(error)}${placeOf(error)}` : messageOf(error);
  try {
    writeSync(STDERR, `weir: ${line.trim().replace(/\s*[\r\n]\s*/g, ' ')}\n`);
  } finally {
    process.exit(1);
  }
}
