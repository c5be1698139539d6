import { type Mechanism, MECHANISMS } from '#broker/auth/identity';
import type { Address } from '#runtime/network';
import { isWildcard, parseAdvertisedHost, parseListener, refusal } from './values.ts';

const MAX_LISTENERS = 16;
const FORM = 'NAME=HOST:PORT, then ?advertise=HOST[:PORT]&tls=off|on|mutual&auth=off&sasl=MECHANISM+… or some of those';

/** A Kafka listener beside the main one. */
export interface KafkaListener {
  name: string;
  address: Address;
  /** What its clients are told. Without a port, the one that was bound. */
  advertised: { host: string; port?: number };
  /** By default as `--tls-cert` and `--tls-client-auth` have it. */
  tls?: 'off' | 'on' | 'mutual';
  auth?: 'off';
  mechanisms?: Mechanism[];
}

export function advertisedAddress({ address, advertised }: KafkaListener): Address {
  return { host: advertised.host, port: advertised.port ?? address.port };
}

function parseAdvertised(text: string): KafkaListener['advertised'] {
  if (!/^(\[.+\]|[^:]+):\d+$/.test(text)) return { host: parseAdvertisedHost(text) };
  const { host, port } = parseListener(text);
  return { host: parseAdvertisedHost(host), port };
}

function choice<const T extends string>(option: string, text: string, choices: readonly T[]): T {
  const chosen = choices.find((each) => each.toLowerCase() === text.toLowerCase());
  if (chosen === undefined) throw refusal(`expected ${option} to be ${choices.join(' or ')}`);
  return chosen;
}

function parseOne(text: string): KafkaListener {
  const [, name, where, query] = /^([\w-]{1,64})=([^?]+)(?:\?(.*))?$/.exec(text) ?? [];
  if (name === undefined || where === undefined) throw refusal(`expected ${FORM}`);
  const address = parseListener(where);
  const { advertise, tls, auth, sasl, ...unknown } = Object.fromEntries(new URLSearchParams(query));
  const [option] = Object.keys(unknown);
  if (option !== undefined) throw refusal(`the listener ${name} has the unknown option ${option}; expected ${FORM}`);
  if (advertise === undefined && isWildcard(address.host)) {
    throw refusal(`the listener ${name} is on every interface; add ?advertise=HOST with the name that its clients use`);
  }
  if (auth !== undefined && sasl !== undefined) throw refusal(`the listener ${name} has both auth and sasl`);
  return {
    name,
    address,
    advertised: advertise === undefined ? { host: address.host } : parseAdvertised(advertise),
    tls: tls === undefined ? tls : choice('tls', tls, ['off', 'on', 'mutual']),
    auth: auth === undefined ? auth : choice('auth', auth, ['off']),
    mechanisms: sasl?.split(' ').map((each) => choice('sasl', each, MECHANISMS)),
  };
}

export function parseKafkaListeners(text: string): KafkaListener[] {
  const listeners = text
    .split(/[\s,]+/)
    .filter(Boolean)
    .map(parseOne);
  if (listeners.length > MAX_LISTENERS) throw refusal(`expected at most ${MAX_LISTENERS} listeners`);
  const twin = listeners.find(({ name }, index) => listeners.findIndex((other) => other.name === name) < index);
  if (twin) throw refusal(`two listeners are named ${twin.name}`);
  return listeners;
}
