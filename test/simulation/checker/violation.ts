/** A guarantee was broken. */
export class Violation extends Error {
  override readonly name = 'Violation';
}

export function check(holds: unknown, problem: string | (() => string)): asserts holds {
  if (!holds) throw new Violation(typeof problem === 'string' ? problem : problem());
}
