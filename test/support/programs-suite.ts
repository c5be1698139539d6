import { describe, test } from 'vitest';
import { messageOf } from '#runtime/errors';
import { program, type ProgramName } from './programs.ts';

/**
 * A `describe` for tests that need outside programs; await it at the top level of the file. If a program cannot be
 * had, the tests are skipped and the suite's name gives the remedy. With `CI` set, that is a failure instead.
 */
export async function describeWith(programs: ProgramName[], name: string, body: () => void) {
  try {
    for (const needed of programs) await program(needed);
  } catch (error) {
    if (process.env.CI) return test(name, () => Promise.reject(error));
    console.warn(`Skipping "${name}": ${messageOf(error)}`);
    return describe.skip(`${name} (${messageOf(error)})`, body);
  }
  return describe(name, body);
}
