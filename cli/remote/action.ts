import type { Command } from 'commander';
import type { Client } from '#client/index';
import { withClient } from './client.ts';
import type { RemoteOptions } from './options.ts';
import { printResult } from './output.ts';

/** The action of a command that makes one call and prints its result. `name` is the command's first argument. */
export function showing<Options extends object, Result>(
  call: (weir: Client, name: string, options: Options) => Promise<Result>,
  linesOf: (result: Result, name: string, options: Options) => readonly string[],
): (this: Command) => Promise<void> {
  return function () {
    const options = this.opts<Options & RemoteOptions>();
    const name = this.processedArgs[0] as string;
    return withClient(options, async (weir) => {
      printResult(options, await call(weir, name, options), (result) => linesOf(result, name, options));
    });
  };
}
