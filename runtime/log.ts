type LogMethod = (fields: object, message: string) => void;

/** The part of pino's logger that the broker uses. Errors go in the field `err`. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}
