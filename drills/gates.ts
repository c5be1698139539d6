/** `weir drill all`: the six questions of a platform team, each answered by drills. */
import type { DrillResult, RESULT_VERSION, Verdict } from './result.ts';

export const GATES = {
  compatibility: { question: 'Do our Kafka clients work unchanged?', drills: ['compatibility'] },
  replay: { question: 'Can we replay history without hurting live traffic?', drills: ['replay'] },
  ordering: {
    question: 'Do records stay whole and in order through failures?',
    drills: ['failover', 'scale', 'outage', 'disaster', 'workers'],
  },
  cost: { question: 'What will it cost?', drills: ['cost'] },
  governance: { question: 'Can we control who reads and writes what?', drills: ['governance'] },
  migration: { question: 'Can we move in from Kafka, and back out?', drills: ['migration'] },
};

export type Evidence = Pick<DrillResult, 'drill' | 'verdict' | 'reason' | 'checks' | 'figures'> & {
  /** The file of its own report, if it was started. */
  report?: string;
};

export interface Gate {
  gate: string;
  question: string;
  verdict: Verdict;
  drills: Evidence[];
}

export interface GatesResult extends Pick<DrillResult, 'form' | 'verdict' | 'startedAt'> {
  version: typeof RESULT_VERSION;
  gates: Gate[];
}

/** Passed only if every part did. */
export function verdictOf(parts: readonly { verdict: Verdict }[]): Verdict {
  return (['failed', 'not run'] as const).find((verdict) => parts.some((part) => part.verdict === verdict)) ?? 'passed';
}
