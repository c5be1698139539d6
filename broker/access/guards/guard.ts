/**
 * Puts a rule in front of each operation of a feature. The feature itself is changed, so every way to an operation (a
 * gateway, another feature, a call from a peer) passes its rule. A broker that enforces nothing has no guards at all.
 */
import type { BrokerContext } from '#broker/context';
import type { Principal } from '#broker/principal';
import { type TopicRef, findTopic, unknownTopic } from '#broker/topics/lookup';
import type { Outcome } from '#broker/topics/outcome';
import { WeirError } from '#runtime/errors';
import type { Access } from '../access.ts';
import { type Operation, topicNamed } from '../model.ts';

export interface GuardParts {
  readonly access: Access;
  readonly context: BrokerContext;
}

/** Any principal may call it. */
export const OPEN = Symbol('open');

type OperationName<Feature> = {
  [Name in keyof Feature]: Feature[Name] extends (...args: infer Args) => unknown
    ? Args extends [Principal, ...unknown[]]
      ? Name
      : never
    : never;
}[keyof Feature];

type Rule<Call> = Call extends (...args: infer Args) => infer Result ? (proceed: Call, ...args: Args) => Result : never;

/** One rule for each method that takes a principal first, so that a new operation without one does not compile. */
export type Rules<Feature> = { [Name in OperationName<Feature>]: Rule<Feature[Name]> | typeof OPEN };

type AnyCall = (...args: unknown[]) => unknown;

export function guard<Feature extends object>(feature: Feature, rules: NoInfer<Rules<Feature>>): void {
  const methods = feature as Record<string, AnyCall>;
  for (const [name, rule] of Object.entries(rules as Record<string, AnyCall | typeof OPEN>)) {
    if (rule === OPEN) continue;
    const proceed = methods[name]!.bind(feature);
    methods[name] = (...args) => rule(proceed, ...args);
  }
}

/** Runs the items that are not refused, in this turn, and gives each item's outcome in its place. */
export async function screen<Item, Result>(
  items: readonly Item[],
  refusalOf: (item: Item) => WeirError | undefined,
  run: (allowed: readonly Item[]) => Promise<Result[]>,
): Promise<Outcome<Result>[]> {
  const refusals = items.map(refusalOf);
  const allowed = items.filter((_, index) => !refusals[index]);
  if (allowed.length === items.length) return run(items);
  const results = allowed.length > 0 ? await run(allowed) : [];
  let next = 0;
  return refusals.map((refusal) => refusal ?? results[next++]!);
}

/** Calls `action` for each item whose outcome is no refusal. */
export function forEachDone<Item, Result>(
  items: readonly Item[],
  outcomes: readonly Outcome<Result>[],
  action: (item: Item, result: Result) => void,
): void {
  outcomes.forEach((outcome, index) => outcome instanceof WeirError || action(items[index]!, outcome));
}

export function nameOf({ context }: GuardParts, ref: TopicRef): string | undefined {
  return typeof ref === 'string' ? ref : findTopic(context.metadata.view, ref)?.name;
}

/** A name is judged whether or not its topic exists. An id that is not known here cannot be judged, and so is refused. */
export function topicRefusal(
  parts: GuardParts,
  principal: Principal,
  operation: Operation,
  ref: TopicRef,
): WeirError | undefined {
  const name = nameOf(parts, ref);
  return name === undefined ? unknownTopic(ref) : parts.access.refusal(principal, operation, topicNamed(name));
}

export function maySee(parts: GuardParts, principal: Principal, ref: TopicRef): boolean {
  const name = nameOf(parts, ref);
  return name !== undefined && parts.access.allows(principal, 'describe', topicNamed(name));
}
