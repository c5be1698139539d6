/**
 * Turns this process's decisions into entries.
 *
 * - One at a time, in the order of the calls: the next is decided only once this one is settled or can no longer land.
 *   So etcd holds at most one unsettled entry for each broker, however long the bucket is down.
 * - An entry that may have landed is seen through even after its caller has given up.
 */
import { assert } from '#runtime/assert';
import { WeirError, kindOf, messageOf, retriable } from '#runtime/errors';
import { Queue } from '#runtime/queue';
import { persist } from '#runtime/tasks';
import { EffectDraft } from './draft.ts';
import type { Follower, MetadataParts } from './follower.ts';
import type { Entry } from './log/entry.ts';
import type { ChangeOptions, Draft, View } from './types.ts';

export const MAX_WAITING_CHANGES = 10_000;

type Decide<T> = (draft: Draft, view: View) => T;

interface Job<T> {
  decide: Decide<T>;
  /** Aborts once nobody waits for the result. */
  signal: AbortSignal;
  /** Tries of its entry that have landed or still may. */
  liveTries: number;
}

type Decision<T> = { value: T; entry: Entry | undefined } | { error: unknown };

export class ChangeQueue {
  incarnationId: number | undefined;
  private readonly turns = new Queue<() => Promise<void>>();
  /** For each caller that still waits, the way to turn it away. */
  private readonly callers = new Set<(cause: unknown) => void>();
  private isRunning = false;

  constructor(
    private readonly parts: MetadataParts,
    private readonly follower: Follower,
    private readonly onWritten: () => void,
  ) {
    const { signal } = parts.tasks;
    signal.addEventListener('abort', () => this.callers.forEach((abandon) => abandon(signal.reason)));
  }

  get length(): number {
    return this.turns.length;
  }

  submit<T>(decide: Decide<T>, { signal: callerSignal, lane }: ChangeOptions): Promise<T> {
    const { tasks } = this.parts;
    return new Promise((resolve, reject) => {
      if (this.turns.length >= MAX_WAITING_CHANGES && lane !== 'reserved') {
        throw retriable('THROTTLING_QUOTA_EXCEEDED', `${MAX_WAITING_CHANGES} metadata changes are waiting already`);
      }
      const abandoned = new AbortController();
      const job: Job<T> = { decide, signal: abandoned.signal, liveTries: 0 };
      const onAbort = (): void => abandon(callerSignal?.reason);
      const release = (): void => {
        this.callers.delete(abandon);
        callerSignal?.removeEventListener('abort', onAbort);
      };
      const abandon = (cause: unknown): void => {
        release();
        const error = abandonment(job, cause);
        abandoned.abort(error);
        reject(error);
      };
      if (tasks.signal.aborted) return abandon(tasks.signal.reason);
      if (callerSignal?.aborted) return onAbort();
      this.callers.add(abandon);
      callerSignal?.addEventListener('abort', onAbort);
      this.turns.push(() => this.carryOut(job).then(resolve, reject).finally(release));
      if (!this.isRunning) tasks.spawn('changing the metadata', () => this.run());
    });
  }

  /** The error for an incarnation that the view does not show live. */
  fence(): WeirError | undefined {
    const id = this.incarnationId;
    if (id === undefined || this.parts.replica.view.incarnations.get(id)?.state === 'live') return undefined;
    return new WeirError('fenced', `incarnation ${id} of this broker has been fenced`);
  }

  private async run(): Promise<void> {
    this.isRunning = true;
    // A listener may submit while entries are still being announced.
    await Promise.resolve();
    for (let turn = this.turns.shift(); turn; turn = this.turns.shift()) await turn();
    this.isRunning = false;
  }

  private async carryOut<T>(job: Job<T>): Promise<T> {
    const { follower } = this;
    for (let isCurrent = false; ;) {
      job.signal.throwIfAborted();
      const decision = this.decide(job.decide);
      if ('entry' in decision && decision.entry) {
        if (await this.land(decision.entry, job)) {
          this.onWritten();
          return decision.value;
        }
      } else if (!isCurrent) {
        await this.persist('reading the metadata log', job.signal, () => follower.catchUp());
        isCurrent = true;
      } else if (await this.settle(job.signal)) {
        // A refusal such as "it exists already" tells its caller as much as a success does.
        if ('error' in decision) throw decision.error;
        return decision.value;
      }
    }
  }

  private decide<T>(decide: Decide<T>): Decision<T> {
    const { replica, driver, writer } = this.parts;
    const { state, settledIndex } = this.follower;
    const refusal = driver.refusal(state);
    if (refusal) throw new WeirError('fenced', refusal);
    const fence = this.fence();
    // A fence is for ever, but a row that is missing may be one that this replica has yet to see.
    if (fence && replica.view.incarnations.get(this.incarnationId!)) throw fence;
    if (fence) return { error: fence };
    try {
      const draft = new EffectDraft(replica.view);
      const value = decide(draft, replica.view);
      const effects = draft.effects();
      if (effects.length === 0) return { value, entry: undefined };
      // In the log, an entry that cannot be applied would stop every replica for good.
      const misfit = replica.misfit(effects);
      assert(misfit === undefined, `a change fits the schema, but ${misfit} does not`);
      return {
        value,
        entry: writer.write({ after: state.cursor, settledIndex, purpose: { kind: 'change' }, effects }),
      };
    } catch (error) {
      return { error };
    }
  }

  /** True once the entry is applied and settled; false once it never can be. */
  private async land(entry: Entry, job: Job<unknown>): Promise<boolean> {
    const { signal } = this.parts.tasks;
    try {
      await this.persist('appending to the metadata log', signal, () => this.append(entry, job));
      while (this.follower.state.fateOf(entry) === 'landed') if (await this.settle(signal)) return true;
    } catch (cause) {
      const mayHaveLanded = job.liveTries > 0 && kindOf(cause) === 'invalid';
      throw mayHaveLanded ? new WeirError('unknown-outcome', messageOf(cause), { cause }) : cause;
    }
    if (job.liveTries > 0 && this.follower.state.fateOf(entry) === 'forgotten') {
      throw new WeirError('unknown-outcome', 'the metadata log has moved on too far to tell whether a change landed');
    }
    job.liveTries = 0;
    return false;
  }

  private async append(entry: Entry, job: Job<unknown>): Promise<void> {
    const { driver, tasks } = this.parts;
    const isOpen = (): boolean => this.follower.state.fateOf(entry) === 'open';
    if (!isOpen() || (job.signal.aborted && job.liveTries === 0)) return;
    job.liveTries++;
    const tail = await driver.append(entry, tasks.signal).catch((error: unknown) => {
      if (kindOf(error) === 'retriable' || kindOf(error) === 'invalid') job.liveTries--;
      throw error;
    });
    if (tail === 'unsure' || !this.follower.offer(tail)) await this.follower.catchUp();
    if (isOpen())
      throw new WeirError('retriable', 'the metadata log neither took an entry nor shows another in its place');
  }

  private settle(signal: AbortSignal): Promise<boolean> {
    const entry = this.follower.newestUnsettled;
    return this.persist('copying metadata to the bucket', signal, () => this.follower.settle(entry));
  }

  private persist<T>(name: string, signal: AbortSignal, attempt: () => Promise<T>): Promise<T> {
    return persist(this.parts.runtime, { name, signal }, attempt);
  }
}

function abandonment({ liveTries }: Job<unknown>, cause: unknown): WeirError {
  const [kind, outcome] =
    liveTries > 0 ? (['unknown-outcome', 'may still land'] as const) : (['retriable', 'was not made'] as const);
  return new WeirError(kind, `the metadata change ${outcome}: ${messageOf(cause)}`, {
    code: 'REQUEST_TIMED_OUT',
    cause,
  });
}
