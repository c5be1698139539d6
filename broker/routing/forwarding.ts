/** Takes a call to the broker that can answer it, and follows a partition or a group that moves. */
import { sleep } from '#runtime/clock';
import { WeirError, type ErrorKind, retriable } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import type { Method, Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { withTimeout } from '../topics/deadline.ts';
import { type PartitionRef, requireShardId, requireTopic } from '../topics/lookup.ts';
import { type Outcome, asRefusal } from '../topics/outcome.ts';
import { FORWARD_TIMEOUT_MS } from './limits.ts';

const FIRST_RETRY_MS = 10;
const LONGEST_RETRY_MS = 250;

/** Whether an attempt whose outcome is unknown may be made again. */
export type Repeat = 'harmless' | 'never';

export type Remote<Request, Answer> = (
  principal: Principal,
  node: Node,
  request: Request,
  signal: AbortSignal,
) => Promise<Answer>;

/** An outcome as plain data. */
export type Packed<T> = { value: T } | { kind: ErrorKind; code: string | null; message: string };

export function pack<T>(outcome: Outcome<T>): Packed<T> {
  if (!(outcome instanceof WeirError)) return { value: outcome };
  return { kind: outcome.kind, code: outcome.code ?? null, message: outcome.message };
}

export function unpack<T>(packed: Packed<T>): Outcome<T> {
  return 'kind' in packed
    ? new WeirError(packed.kind, packed.message, { code: packed.code ?? undefined })
    : packed.value;
}

export function unwrap<T>(outcome: Outcome<T>): T {
  if (outcome instanceof WeirError) throw outcome;
  return outcome;
}

export function throwFirst(refusals: readonly (WeirError | undefined)[]): void {
  const refusal = refusals.find((each) => each !== undefined);
  if (refusal) throw refusal;
}

/** The same failure, for a call of which some part may have been done. */
export function inDoubt(error: unknown): unknown {
  if (!(error instanceof WeirError) || error.kind !== 'retriable') return error;
  return new WeirError('unknown-outcome', error.message, { code: error.code });
}

/** What a move, a takeover, or a replica that lags behind this broker's can cause. */
const PASSING = new Set([
  'BROKER_NOT_AVAILABLE',
  'COORDINATOR_LOAD_IN_PROGRESS',
  'COORDINATOR_NOT_AVAILABLE',
  'KAFKA_STORAGE_ERROR',
  'LEADER_NOT_AVAILABLE',
  'NOT_COORDINATOR',
  'NOT_LEADER_OR_FOLLOWER',
  'OFFSET_NOT_AVAILABLE',
  'UNKNOWN_TOPIC_ID',
  'UNKNOWN_TOPIC_OR_PARTITION',
  'UNSTABLE_OFFSET_COMMIT',
]);

export class Forwarding {
  constructor(private readonly context: BrokerContext) {}

  /** Serves a call at this broker, and returns the way to make it at any. */
  serve<Request, Answer>(
    name: string,
    handler: (principal: Principal, request: Request, signal: AbortSignal) => Promise<Answer> | Answer,
  ): Remote<Request, Answer> {
    const { calls } = this.context;
    const method: Method<[Principal, Request], Answer> = { name: `routing.${name}` };
    calls.handle(method, ([principal, request], signal) => handler(principal, request, signal));
    return (principal, node, request, signal) => calls.call(node, method, [principal, request], signal);
  }

  /** Undefined while the partition has no owner. Throws if there is no such partition. */
  leaderOf({ topic, partition }: PartitionRef): Node | undefined {
    const { metadata, directory } = this.context;
    return directory.locate(requireShardId(requireTopic(metadata.view, topic), partition))?.leader;
  }

  /**
   * Repeats `attempt` at the broker that `locate` names, for as long as it fails for a reason that passes. A failure of
   * `locate` is final. Once an attempt has been left in doubt, no later failure says that nothing was written.
   */
  async persist<T>(
    locate: () => Node | undefined,
    { repeat, signal, timeoutMs = FORWARD_TIMEOUT_MS }: { repeat: Repeat; signal: AbortSignal; timeoutMs?: number },
    attempt: (node: Node, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const { clock, random } = this.context.runtime;
    let last = retriable('LEADER_NOT_AVAILABLE', 'no broker serves it now');
    let isInDoubt = false;
    return withTimeout({ clock, stop: signal, timeoutMs }, async (limit) => {
      try {
        for (let delayMs = FIRST_RETRY_MS; ; delayMs = Math.min(delayMs * 2, LONGEST_RETRY_MS)) {
          const node = locate();
          try {
            if (node) return await abortable(attempt(node, limit), limit);
          } catch (error) {
            const isCutShort = error === limit.reason;
            last = asRefusal(error);
            isInDoubt ||= isCutShort || last.kind === 'unknown-outcome';
            const passes = last.kind === 'retriable' && PASSING.has(last.code ?? '');
            if (!passes && (last.kind !== 'unknown-outcome' || repeat === 'never')) throw last;
          }
          await sleep(clock, delayMs * (0.5 + random.fraction() / 2), limit);
        }
      } catch (error) {
        const hasTimedOut = error === limit.reason && error !== last && !signal.aborted;
        const failure = hasTimedOut
          ? retriable('REQUEST_TIMED_OUT', `${asRefusal(error).message}: ${last.message}`)
          : error;
        throw isInDoubt ? inDoubt(failure) : failure;
      }
    });
  }

  /** Lets this broker see what was changed through another a moment ago. It does not wait out an outage. */
  async catchUp(signal: AbortSignal): Promise<void> {
    const { runtime, metadata, directory } = this.context;
    if (directory.nodes().length < 2) return;
    const limit = { clock: runtime.clock, stop: signal, timeoutMs: 1000 };
    await withTimeout(limit, (within) => metadata.catchUp(within)).catch(asRefusal);
  }
}
