import { isIP } from 'node:net';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { WeirError } from '#runtime/errors';
import type { Address } from '#runtime/network';
import { GiB, KiB, MiB } from '#runtime/sizes';

/** Reads a value from text. It throws what a right value looks like; the caller adds where the text came from. */
export type Parser<T> = (text: string) => T;

export function refusal(message: string): WeirError {
  return new WeirError('invalid', message);
}

const SIZE_UNITS = new Map([
  ['', 1],
  ['b', 1],
  ...Object.entries({ k: KiB, m: MiB, g: GiB, t: 1024 * GiB }).flatMap(([prefix, binary], index) => [
    ...['', 'i', 'ib'].map((suffix): [string, number] => [prefix + suffix, binary]),
    [`${prefix}b`, 1000 ** (index + 1)] as [string, number],
  ]),
]);

const TIME_UNITS = new Map(
  Object.entries({
    'ms millisecond milliseconds': 1,
    's sec secs second seconds': 1000,
    'm min mins minute minutes': 60_000,
    'h hr hour hours': 3_600_000,
    'd day days': 86_400_000,
    'w week weeks': 604_800_000,
  }).flatMap(([names, ms]) => names.split(' ').map((name): [string, number] => [name, ms])),
);

/** NaN unless the text is one number and one of the units. */
function quantity(text: string, units: Map<string, number>): number {
  const [, count, unit = ''] = /^(\d+(?:\.\d+)?)\s*([a-z]*)\s*$/.exec(text.toLowerCase()) ?? [];
  return Math.round(Number(count) * (units.get(unit) ?? NaN));
}

function ranged(read: Parser<number>, form: string): (least: string, most: string) => Parser<number> {
  return (least, most) => (text) => {
    const value = read(text);
    if (Number.isNaN(value)) throw refusal(`expected ${form}`);
    if (value < read(least) || value > read(most)) throw refusal(`expected a value from ${least} to ${most}`);
    return value;
  };
}

export const sizeBetween = ranged((text) => quantity(text, SIZE_UNITS), 'a size such as 64MiB or 1GiB');

/** Takes sums such as `1h30m`. A number without a unit is refused, because seconds and milliseconds are both likely. */
export const durationBetween = ranged(
  (text) => text.split(/(?<=[a-z])\s*(?=\d)/i).reduce((sum, part) => sum + quantity(part, TIME_UNITS), 0),
  'a time with its unit, such as 500ms, 2s or 7d',
);

export const integerBetween = ranged((text) => (/^[+-]?\d+$/.test(text) ? Number(text) : NaN), 'a whole number');

export function oneOf<const T extends string>(choices: readonly T[]): Parser<T> {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text.toLowerCase());
    if (choice === undefined) throw refusal(`expected one of ${choices.join(', ')}`);
    return choice;
  };
}

export function parseSwitch(text: string): boolean {
  if (/^(true|yes|on|1)$/i.test(text)) return true;
  if (/^(false|no|off|0)$/i.test(text)) return false;
  throw refusal('expected true or false');
}

export function parseText(text: string): string {
  if (text.length > 1024 || /\p{Cc}/u.test(text)) throw refusal('expected one line of at most 1,024 characters');
  return text;
}

/** Expands `~`, which no shell has done for a file or a variable. */
export function parsePath(text: string): string {
  if (/^[a-z][a-z0-9+.-]*:\/\//i.test(parseText(text))) throw refusal('expected a path, not a URL');
  return resolve(/^~(\/|$)/.test(text) ? join(homedir(), text.slice(1)) : text);
}

export function isBucketUrl(bucket: string): boolean {
  return bucket.startsWith('s3://');
}

export function parseBucket(text: string): string {
  if (/^s3:\/\/[^/\s]/i.test(parseText(text))) return `s3${text.slice(2)}`;
  // A mistyped URL must not become a local folder.
  if (/^([a-z][a-z0-9+.-]*:\/\/|s3:|s3\/\/)/i.test(text)) {
    throw refusal('expected a folder or s3://NAME[/PREFIX]; the address of a store goes in --s3-endpoint');
  }
  return parsePath(text);
}

export function parseHttpUrl(text: string): string {
  const url = /^https?:\/\//i.test(text) && URL.canParse(text) ? new URL(text) : undefined;
  if (!url || url.username || url.password || url.search || url.hash) {
    throw refusal('expected a URL such as http://127.0.0.1:9000, without a user or a query');
  }
  return url.origin + url.pathname.replace(/\/+$/, '');
}

export function parseHttpUrls(text: string): string[] {
  const urls = text.split(/[\s,]+/).filter((url) => url !== '');
  if (urls.length === 0) throw refusal('expected URLs with commas between them');
  return urls.map(parseHttpUrl);
}

export function isWildcard(host: string): boolean {
  return host === '0.0.0.0' || (isIP(host) === 6 && /^[0:]+$/.test(host));
}

function isHost(host: string): boolean {
  return isIP(host) !== 0 || (/^\w[\w.-]{0,252}$/.test(host) && !/^[\d.]+$/.test(host));
}

export function parseAdvertisedHost(text: string): string {
  const host = text.replace(/^\[(.*)\]$/, '$1');
  if (!isHost(host) || isWildcard(host)) {
    throw refusal('expected a host name or address that clients can reach, without a port');
  }
  return host;
}

export function parseHostNames(text: string): string[] {
  const names = text.split(/[\s,]+/).filter((name) => name !== '');
  if (names.length === 0 || !names.every(isHost)) throw refusal('expected host names, without a scheme or a port');
  return names;
}

/** `HOST:PORT`, `[IPV6]:PORT`, `:PORT` for every interface, or `PORT` for loopback. */
export function parseListener(text: string, example = '127.0.0.1:9092'): Address {
  const [, ipv6, name, port] = /^(?:\[(.+)\]:|([^:]*):)?(\d{1,5})$/.exec(text) ?? [];
  const host = ipv6 ?? (name === '' ? '0.0.0.0' : (name ?? '127.0.0.1'));
  if (port === undefined || Number(port) > 65_535 || !isHost(host)) {
    throw refusal(`expected HOST:PORT, such as ${example}, with a port up to 65535`);
  }
  return { host, port: Number(port) };
}
