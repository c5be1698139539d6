const FLAG = '--heap-growing-percent';
/** A changed flag makes V8 reject cached code, so it waits until the program has loaded. */
const LOADED_MS = 5000;

/**
 * Lets the heap grow to three times its live size between full collections. Left alone, V8 shrinks the heap of a process
 * that idles for half a minute, and from then on allows it so little growth that a load brings ten full collections a
 * second, and half the throughput.
 */
export function fixHeapGrowth(): void {
  if (process.execArgv.some((flag) => flag.replaceAll('_', '-').startsWith(FLAG))) return;
  const set = async (): Promise<void> => (await import('node:v8')).setFlagsFromString(`${FLAG}=200`);
  setTimeout(() => void set(), LOADED_MS).unref();
}
