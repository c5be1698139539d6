import type { ActivityKind } from './activity.ts';
import { compaction } from './compaction.ts';
import { queues } from './queues.ts';
import { shares } from './shares.ts';
import { transactions } from './transactions.ts';

/** A seed adds at most one of these to the producers, consumers and committers that every run has. */
export const ACTIVITIES: Record<string, ActivityKind> = {
  // One line for each, in alphabetical order.
  compaction,
  queues,
  shares,
  transactions,
};
