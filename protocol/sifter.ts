/** The work of sieve.ts, behind an interface so that production can move it off the event loop. */
import { catchesAny, mapKeys, sift } from './sieve.ts';

export const SIFTINGS = { mapKeys, catchesAny, sift };

export type SiftingName = keyof typeof SIFTINGS;
export type SieveFor<Name extends SiftingName> = Parameters<(typeof SIFTINGS)[Name]>[1];
export type ResultOf<Name extends SiftingName> = ReturnType<(typeof SIFTINGS)[Name]>;

export interface Sifter {
  /** `batches` are whole and verified, and may be changed as soon as the call returns. Damage is `corrupt`. */
  run<Name extends SiftingName>(name: Name, batches: Buffer, sieve: SieveFor<Name>): Promise<ResultOf<Name>>;
}

/** Does everything on the calling thread, so the simulator can use it. */
export const inlineSifter: Sifter = {
  run: (name, batches, sieve) => new Promise((resolve) => resolve(SIFTINGS[name](batches, sieve as never) as never)),
};
