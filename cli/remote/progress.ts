import { setTimeout as delay } from 'node:timers/promises';
import { refusal } from '../settings/values.ts';
import { printable } from './output.ts';

const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 500;
const CLEAR_LINE = '\r\x1b[K';

/**
 * Asks `remaining` until it gives undefined, and shows its answers meanwhile: in place on a terminal, and elsewhere a
 * line for each change. After `timeoutMs` it rejects with the last answer and the `advice`.
 */
export async function showProgress(
  remaining: () => Promise<string | undefined>,
  { timeoutMs, advice }: { timeoutMs: number; advice: string },
): Promise<void> {
  const { stderr } = process;
  const deadlineMs = performance.now() + timeoutMs;
  let shown: string | undefined;
  try {
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      const text = await remaining();
      if (text === undefined) return;
      if (performance.now() > deadlineMs) throw refusal(`not done after ${timeoutMs / 1000} s (${text}); ${advice}`);
      if (text !== shown) stderr.write(stderr.isTTY ? CLEAR_LINE + printable(text) : `${printable(text)}\n`);
      shown = text;
      await delay(pauseMs);
    }
  } finally {
    if (stderr.isTTY && shown !== undefined) stderr.write(CLEAR_LINE);
  }
}
