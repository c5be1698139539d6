import { DEFAULT_TUNING, type Tuning } from '#broker/settings';
import { messageOf } from '#runtime/errors';
import { nearMiss } from './near-miss.ts';
import {
  keyOf,
  type Setting,
  SETTING_NAMES,
  type SettingName,
  SETTINGS,
  type SettingValues,
  variableOf,
} from './table.ts';
import { refusal } from './values.ts';

/** Settings as text from one place, each with the words that lead a user back to it. */
export type Source = Partial<Record<SettingName, { text: string; origin: string }>>;

/** Settings by name, written as on the command line, such as `{ walSize: '64MiB' }`. */
export type Flags = Partial<Record<SettingName, string | number | boolean>>;

export function flagSource(flags: Flags): Source {
  const source: Source = {};
  for (const [given, value] of Object.entries(flags)) {
    const name = nearMiss(given, SETTING_NAMES);
    if (name !== given) throw refusal(`unknown option ${given}${name === undefined ? '' : `; did you mean ${name}?`}`);
    if (value !== undefined) source[name] = { text: String(value), origin: `--${keyOf(name)}` };
  }
  return source;
}

/** Kubernetes makes these for every service, such as `WEIR_ETCD_PORT` for one named `weir-etcd`. */
const SERVICE_LINK = /_(PORT|SERVICE_HOST)(_|$)/;

/**
 * An empty variable counts as unset. Unknown `WEIR_` variables are let be, but one that is nearly a setting is a typo,
 * which could misplace the data.
 */
export function environmentSource(environment: NodeJS.ProcessEnv): Source {
  const source: Source = {};
  for (const [variable, text] of Object.entries(environment)) {
    if (!variable.startsWith('WEIR_') || !text || SERVICE_LINK.test(variable)) continue;
    const name = nearMiss(variable.slice('WEIR_'.length), [...SETTING_NAMES, 'config' as const]);
    if (name === undefined) continue;
    if (variableOf(name) !== variable) throw refusal(`unknown variable ${variable}; did you mean ${variableOf(name)}?`);
    if (name !== 'config') source[name] = { text, origin: variable };
  }
  return source;
}

function parseSetting(setting: Setting, { text, origin }: { text: string; origin: string }): unknown {
  if (text.trim() === '') throw refusal(`${origin} is empty`);
  if (setting.kind === 'secret') return setting.parse(text);
  try {
    return setting.parse(text.trim());
  } catch (error) {
    const shown = text.replace(/\/\/[^/@\s]*@/g, '//…@').slice(0, 200);
    throw refusal(`${origin} is ${JSON.stringify(shown)}: ${messageOf(error)}`);
  }
}

/** Each setting from the first source that has it, else its default. */
export function resolveSettings(sources: Source[]): SettingValues {
  const values = SETTING_NAMES.map((name) => {
    const setting: Setting = SETTINGS[name];
    const given = sources.find((source) => source[name])?.[name];
    if (given) return [name, parseSetting(setting, given)];
    return [name, setting.default === undefined ? undefined : setting.parse(setting.default)];
  });
  return Object.fromEntries(values) as SettingValues;
}

/** Reads `WEIR_TUNING`, the JSON object with which tests shrink a broker's sizes and times. */
export function parseTuning(json: string | undefined): Partial<Tuning> {
  if (!json) return {};
  let tuning: object;
  try {
    tuning = { ...(JSON.parse(json) as object) };
  } catch (error) {
    throw refusal(`WEIR_TUNING is not JSON: ${messageOf(error)}`);
  }
  for (const [name, value] of Object.entries(tuning)) {
    if (typeof value !== typeof DEFAULT_TUNING[name as keyof Tuning] || !Object.hasOwn(DEFAULT_TUNING, name)) {
      throw refusal(`WEIR_TUNING has an unknown name or a wrong type at ${JSON.stringify(name)}`);
    }
  }
  return tuning;
}
