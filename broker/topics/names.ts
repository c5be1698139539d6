import { invalid } from '#runtime/errors';
import { MAX_TOPIC_NAME_LENGTH } from './limits.ts';
import { quoted } from './outcome.ts';

/** Weir keeps this state in journals. Tools would misread a user's topic of such a name. */
const RESERVED = new Set(['__consumer_offsets', '__transaction_state', '__share_group_state', '__cluster_metadata']);

function problemWith(name: string): string | undefined {
  if (name === '') return 'it is empty';
  if (name === '.' || name === '..') return 'it may not be "." or ".."';
  if (name.length > MAX_TOPIC_NAME_LENGTH) return `it is longer than ${MAX_TOPIC_NAME_LENGTH} characters`;
  if (!/^[\w.-]+$/.test(name)) return 'it may hold only ASCII letters, digits, ".", "_" and "-"';
  return undefined;
}

export function checkTopicName(name: string): void {
  const problem = problemWith(name);
  if (problem) throw invalid('INVALID_TOPIC_EXCEPTION', `${quoted(name)} is not a valid topic name: ${problem}`);
}

export function isReservedName(name: string): boolean {
  return RESERVED.has(name);
}

/** Kafka refuses two topics whose names differ only in "." and "_", because their metrics would collide. */
export function collisionKey(name: string): string {
  return name.replaceAll('.', '_');
}
