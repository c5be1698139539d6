import { faultOfName } from '#broker/auth/identity';
import { oneOf, refusal } from './values.ts';

export function parseUserName(text: string): string {
  const fault = faultOfName(text);
  if (fault) throw refusal(fault);
  return text;
}

/** A secret that was made from a file ends in that file's line break, which nobody types. */
export function parsePassword(text: string): string {
  return text.replace(/\r?\n$/, '');
}

export type ListenerName = 'kafka' | 'grpc' | 'http' | 'peer';

export function parseListenerNames(text: string): ListenerName[] {
  return text
    .split(/[\s,]+/)
    .filter(Boolean)
    .map(oneOf(['kafka', 'grpc', 'http', 'peer']));
}

/** Any other name may resolve to anything. */
export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d+){3}|\[?[0:]*:0*1\]?)$/i.test(host);
}

/** Whoever can change the keys on their way can be anyone. */
export function parseKeysUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isSafe = url?.protocol === 'https:' || (url?.protocol === 'http:' && isLoopback(url.hostname));
  if (!url || !isSafe || url.username || url.password) {
    throw refusal('expected an https URL without a user, or an http one on loopback');
  }
  return url.href;
}
