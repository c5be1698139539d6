import { invalid, messageOf } from '#runtime/errors';
import { MAX_PATTERN_LENGTH } from './limits.ts';
import type { TransactionFilter, TransactionSummary } from './types.ts';

/** RE2 matches in linear time, so no pattern can hold up the broker. */
async function compilePattern(pattern: string): Promise<(text: string) => boolean> {
  if (pattern === '') return () => true;
  if (pattern.length > MAX_PATTERN_LENGTH) {
    throw invalid('INVALID_REGULAR_EXPRESSION', `a pattern is at most ${MAX_PATTERN_LENGTH} characters long`);
  }
  const { RE2JS } = await import('re2js');
  try {
    const compiled = RE2JS.compile(pattern);
    return (text) => compiled.matches(text);
  } catch (error) {
    throw invalid('INVALID_REGULAR_EXPRESSION', `the pattern is invalid: ${messageOf(error)}`);
  }
}

export async function compileFilter(
  filter: TransactionFilter,
  nowMs: number,
): Promise<(summary: TransactionSummary) => boolean> {
  const { olderThanMs } = filter;
  const states = new Set(filter.states);
  const producerIds = new Set(filter.producerIds);
  const matches = await compilePattern(filter.pattern);
  return ({ transactionalId, producerId, state, startedAtMs }) =>
    (states.size === 0 || states.has(state)) &&
    (producerIds.size === 0 || producerIds.has(producerId)) &&
    (olderThanMs < 0 || nowMs - startedAtMs > olderThanMs) &&
    matches(transactionalId);
}
