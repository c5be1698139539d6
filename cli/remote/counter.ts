const CLEAR_LINE = '\r\x1b[K';
const TERMINAL_INTERVAL_MS = 250;
const LOG_INTERVAL_MS = 5000;

/** Shows `describe()` on standard error while `work` runs: in place on a terminal, and elsewhere as an occasional line. */
export async function withCounter<T>(describe: () => string, work: () => Promise<T>): Promise<T> {
  const { stderr } = process;
  let shown: string | undefined;
  const show = (): void => {
    const text = describe();
    if (text !== shown) stderr.write(stderr.isTTY ? CLEAR_LINE + text : `${text}\n`);
    shown = text;
  };
  const timer = setInterval(show, stderr.isTTY ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    if (stderr.isTTY && shown !== undefined) stderr.write(CLEAR_LINE);
  }
}
