/** Kafka's config types, and how text is checked against them. */

export type ConfigType = 'boolean' | 'string' | 'int' | 'long' | 'double' | 'list';

export interface ValueRule {
  readonly type: ConfigType;
  /** What a good value is, to finish the sentence "It must be …". */
  readonly expected: string;
  /** The value as it is stored and shown, or undefined if `text` is not acceptable. */
  normalize(text: string): string | undefined;
}

export type ConfigSource = 'topic' | 'group' | 'static-broker' | 'default';

export interface ConfigValue {
  name: string;
  value: string;
  source: ConfigSource;
}

export interface ConfigDescription extends ConfigValue {
  type: ConfigType;
  readOnly: boolean;
  documentation: string;
  /** The values that apply, the one in force first. */
  synonyms: ConfigValue[];
}

export const LONG_MAX = 2n ** 63n - 1n;
export const INT_MAX = 2 ** 31 - 1;

function whole(type: ConfigType, min: bigint, max: bigint): ValueRule {
  return {
    type,
    expected: `a whole number from ${min} to ${max}`,
    normalize(text) {
      if (!/^[+-]?\d{1,30}$/.test(text)) return undefined;
      const value = BigInt(text);
      return value >= min && value <= max ? String(value) : undefined;
    },
  };
}

export function int(min: number, max = INT_MAX): ValueRule {
  return whole('int', BigInt(min), BigInt(max));
}

export function long(min: number | bigint): ValueRule {
  return whole('long', BigInt(min), LONG_MAX);
}

export function oneOf(...choices: string[]): ValueRule {
  return {
    type: 'string',
    expected: `one of: ${choices.join(', ')}`,
    normalize: (text) => (choices.includes(text) ? text : undefined),
  };
}

export function splitList(text: string): string[] {
  return text.trim() === '' ? [] : text.split(',').map((item) => item.trim());
}

export function listOf(item: RegExp, expected: string): ValueRule {
  return {
    type: 'list',
    expected: `a comma-separated list of ${expected}`,
    normalize(text) {
      const items = [...new Set(splitList(text))];
      return items.every((each) => item.test(each)) ? items.join(',') : undefined;
    },
  };
}

export const BOOLEAN: ValueRule = {
  type: 'boolean',
  expected: 'true or false',
  normalize: (text) => (/^(true|false)$/i.test(text) ? text.toLowerCase() : undefined),
};

export const RATIO: ValueRule = {
  type: 'double',
  expected: 'a number from 0 to 1',
  normalize: (text) => (/^\+?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(text) && Number(text) <= 1 ? text : undefined),
};
