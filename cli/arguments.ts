import { InvalidArgumentError } from 'commander';
import { messageOf } from '#runtime/errors';
import type { Parser } from './settings/values.ts';

/** Makes a parser fit for an option or argument of a command, whose name then leads the complaint. */
export function parsedBy<T>(parse: Parser<T>): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error).replace(/^./, (first) => first.toUpperCase()));
    }
  };
}
