/** Which topics a command means. */
import { refusal } from '#cli/settings/values';
import type { Layout } from './kafka/source.ts';

/** Kafka's own, and those of the brokers' add-ons. They are copied only if they are named in full. */
const HOUSEKEEPING = /^(__|_schemas$|_confluent)/;

/** `*` stands for any text, which no topic's name can hold. */
function matches(pattern: string, name: string): boolean {
  const [head, ...parts] = pattern.split('*');
  const tail = parts.pop();
  if (tail === undefined) return name === pattern;
  let at = name.startsWith(head!) ? head!.length : Infinity;
  for (const part of parts) at = name.includes(part, at) ? name.indexOf(part, at) + part.length : Infinity;
  return at + tail.length <= name.length && name.endsWith(tail);
}

/** The names that the patterns match, in order. Each pattern must match one. `among` completes "no topic". */
export function select(patterns: readonly string[], names: readonly string[], among: string): string[] {
  const chosen = patterns.flatMap((list) =>
    list.split(',').flatMap((pattern) => {
      const found = names.filter((name) => name === pattern || (!HOUSEKEEPING.test(name) && matches(pattern, name)));
      if (found.length === 0) throw refusal(`no topic ${among} matches ${JSON.stringify(pattern)}`);
      return found;
    }),
  );
  return [...new Set(chosen)].sort();
}

export function selectFromSource(patterns: readonly string[], { topics }: Layout): string[] {
  const names = [...topics.values()].flatMap(({ name, isInternal }) => (isInternal ? [] : name));
  return select(patterns, names, 'on Kafka');
}
