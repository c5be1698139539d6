/** Installs the programs that the tests use, or only those named, so that test files do not each begin by doing so. */
import { program, PROGRAM_NAMES } from './programs.ts';

const names = process.argv.length > 2 ? process.argv.slice(2) : PROGRAM_NAMES;

for (const name of names) {
  try {
    if (!PROGRAM_NAMES.includes(name)) throw new Error(`choose from ${PROGRAM_NAMES.join(', ')}`);
    await program(name);
    console.log(`${name}: ready`);
  } catch (error) {
    console.error(`${name}: ${error.message}`);
    if (process.env.CI) process.exitCode = 1;
  }
}
