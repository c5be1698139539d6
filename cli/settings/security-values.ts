import { faultOfName } from '#broker/auth/identity';
import { refusal } from './values.ts';

export function parseUserName(text: string): string {
  const fault = faultOfName(text);
  if (fault) throw refusal(fault);
  return text;
}

/** A secret that was made from a file ends in that file's line break, which nobody types. */
export function parsePassword(text: string): string {
  return text.replace(/\r?\n$/, '');
}
