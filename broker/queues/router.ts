/** Takes a call to whichever broker owns a shard, and follows the shard through moves and takeovers. */
import { setMaxListeners } from 'node:events';
import { onAbort } from '#runtime/abort';
import { sleep } from '#runtime/clock';
import { WeirError, invalid, isTransient, messageOf, retriable } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import type { Method } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { CallOptions } from './types.ts';

const DEFAULT_TIMEOUT_MS = 30_000;
const FIRST_RETRY_MS = 10;
const LONGEST_RETRY_MS = 250;

/** Aborts `controller` when `signal` does, always with a WeirError. Returns the way to undo it. */
export function follow(controller: AbortController, signal: AbortSignal | undefined): () => void {
  if (!signal) return () => {};
  const abort = (): void => {
    const reason: unknown = signal.reason;
    controller.abort(reason instanceof WeirError ? reason : retriable('REQUEST_TIMED_OUT', 'The caller has given up'));
  };
  if (signal.aborted) abort();
  return onAbort(signal, abort);
}

export class Router {
  constructor(
    private readonly context: BrokerContext,
    private readonly stop: AbortSignal,
  ) {}

  /** Runs `work` with a signal that aborts at the time-out, with the caller's, or when the broker stops. */
  async within<T>({ timeoutMs = 0, signal }: CallOptions, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const limitMs = timeoutMs > 0 ? timeoutMs : DEFAULT_TIMEOUT_MS;
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    const undo = [follow(controller, this.stop), follow(controller, signal)];
    const timer = this.context.runtime.clock.after(limitMs, () =>
      controller.abort(retriable('REQUEST_TIMED_OUT', `The request was not finished within ${limitMs} ms`)),
    );
    try {
      controller.signal.throwIfAborted();
      return await work(controller.signal);
    } finally {
      timer.cancel();
      for (const step of undo) step();
    }
  }

  /** Tries until `signal` aborts, so the method must bear repeating. */
  async ask<Request, Answer>(
    shardId: number,
    method: Method<Request, Answer>,
    request: Request,
    signal: AbortSignal,
  ): Promise<Answer> {
    const { directory, calls, runtime } = this.context;
    let cause = '';
    let inDoubt = false;
    for (let delayMs = FIRST_RETRY_MS; !signal.aborted; delayMs = Math.min(2 * delayMs, LONGEST_RETRY_MS)) {
      const location = directory.locate(shardId);
      if (!location) throw invalid('UNKNOWN_TOPIC_OR_PARTITION', 'The topic has been deleted');
      try {
        if (!location.leader) throw retriable('LEADER_NOT_AVAILABLE', 'a partition or coordinator has no live owner');
        return await abortable(calls.call(location.leader, method, request, signal), signal);
      } catch (error) {
        if (!isTransient(error)) throw error;
        inDoubt ||= signal.aborted || (error as WeirError).kind === 'unknown-outcome';
        if (!signal.aborted) cause = `: ${messageOf(error)}`;
      }
      await sleep(runtime.clock, delayMs, signal).catch(() => undefined);
    }
    const { message, code } = signal.reason as WeirError;
    throw new WeirError(inDoubt ? 'unknown-outcome' : 'retriable', message + cause, { code });
  }

  /** As `ask`, of the coordinator of `key`. */
  async askCoordinator<Request, Answer>(
    key: string,
    method: Method<Request, Answer>,
    request: Request,
    signal: AbortSignal,
  ): Promise<Answer> {
    const { directory } = this.context;
    const { shardId } = directory.peekSlot(key) ?? (await abortable(directory.locateSlot(key), signal));
    return this.ask(shardId, method, request, signal);
  }
}
