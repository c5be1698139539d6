import { createRequire } from 'node:module';
import type Pino from 'pino';
import type { Logger } from '../log.ts';

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

const STDERR = 2;

function openPino(level: LogLevel): Logger {
  const pino = createRequire(import.meta.url)('pino') as typeof Pino;
  return pino(
    { level, base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (name) => ({ level: name }) } },
    // Unbuffered, so that the lines before a crash are not lost with it.
    pino.destination({ dest: STDERR, sync: true }),
  );
}

/** Writes JSON lines to standard error. pino is loaded with the first line, which a quiet start never pays for. */
export function nodeLogger(level: LogLevel): Logger {
  let logger: Logger | undefined;
  const method = (name: keyof Logger): Logger[typeof name] =>
    LOG_LEVELS.indexOf(name) < LOG_LEVELS.indexOf(level)
      ? () => undefined
      : (fields, message) => (logger ??= openPino(level))[name](fields, message);
  return { debug: method('debug'), info: method('info'), warn: method('warn'), error: method('error') };
}
