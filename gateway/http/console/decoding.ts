import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import type { Decode } from './contents.ts';

/** How the console reads keys and values that were written with a schema. */
export function decoderFor(_broker: Broker, _principal: Principal): Decode {
  return () => Promise.resolve(undefined);
}
