/**
 * One worker's connection.
 *
 * If this broker owns every partition, the worker's credit waits at its desk. Otherwise credit can be at only one owner
 * at a time, so the session asks each in turn without waiting, and then waits for any of them to say that it has more.
 * A call that leases is never cancelled on its way to another broker, since its answer would be lost.
 */
import { sleep } from '#runtime/clock';
import { type WeirError, invalid, isTransient, retriable } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import type { Node } from '#broker/cluster/types';
import { asRefusal } from '#broker/topics/outcome';
import { type Demand, LOOK, TAKE } from '../calls.ts';
import { about } from '../catalog.ts';
import { DEFAULT_RECEIVE_BYTES, MAX_RECEIVE_BYTES, MAX_RECEIVE_RECORDS } from '../limits.ts';
import { follow } from '../router.ts';
import type { Delivery, ReceiveOptions, WorkerOptions, WorkerSession } from '../types.ts';
import { badRequest, checkInteger } from '../validation.ts';
import type { Crew, Member } from './crew.ts';
import type { Front } from './front.ts';
import { settle } from './settle.ts';

const LONGEST_ROUND_MS = 30_000;
const FAILURE_REST_MS = 100;
const RELEASE_TIMEOUT_MS = 5000;
/** Ends a round. It is never shown. */
const ROUND_OVER = retriable('REQUEST_TIMED_OUT', 'the wait is over');

export function inUse(name: string): WeirError {
  return invalid('SUBSCRIPTION_IN_USE', `The exclusive subscription ${name} has a worker already`);
}

export class Session implements WorkerSession, Member {
  private round: AbortController | undefined;
  private isReceiving = false;
  private closed = false;

  constructor(
    private readonly front: Front,
    private readonly crew: Crew,
    private readonly options: Pick<WorkerOptions, 'leaseMs' | 'partitions'> & { id: string },
    private readonly onClose: () => Promise<unknown> | undefined,
  ) {}

  interrupt(): void {
    this.round?.abort(ROUND_OVER);
  }

  async receive(options: ReceiveOptions): Promise<Delivery[]> {
    const { maxRecords, maxBytes = DEFAULT_RECEIVE_BYTES, waitMs = Infinity, signal } = options;
    checkInteger('maxRecords', maxRecords, 1);
    checkInteger('maxBytes', maxBytes, 1);
    if (!(waitMs >= 0)) throw badRequest(`waitMs is ${waitMs}; it must be 0 or more`);
    if (this.isReceiving) throw badRequest('A worker receives once at a time');
    const { tasks, context } = this.front;
    const { clock } = context.runtime;
    const deadlineMs = clock.monotonicMs() + waitMs;
    const credit = {
      maxRecords: Math.min(maxRecords, MAX_RECEIVE_RECORDS),
      maxBytes: Math.min(maxBytes, MAX_RECEIVE_BYTES),
    };
    const hasEnded = (): boolean => this.closed || signal?.aborted === true;
    this.isReceiving = true;
    try {
      while (!hasEnded()) {
        tasks.signal.throwIfAborted();
        const round = (this.round = new AbortController());
        const unfollow = follow(round, signal);
        const leftMs = Math.min(Math.max(0, deadlineMs - clock.monotonicMs()), LONGEST_ROUND_MS);
        const deliveries = await this.tryFor(leftMs, credit, round).finally(unfollow);
        if (deliveries.length > 0 && !hasEnded()) return deliveries;
        await this.release(deliveries);
        if (clock.monotonicMs() >= deadlineMs && (waitMs > 0 || !round.signal.aborted)) break;
      }
      return [];
    } finally {
      this.isReceiving = false;
      this.round = undefined;
    }
  }

  async close(unsent: readonly Delivery[] = []): Promise<void> {
    const wasClosed = this.closed;
    this.closed = true;
    this.interrupt();
    // Released first, so that a worker that stands by gets them in order.
    await this.release(unsent);
    if (!wasClosed) await this.onClose();
  }

  private async tryFor(
    leftMs: number,
    credit: Pick<Demand, 'maxRecords' | 'maxBytes'>,
    round: AbortController,
  ): Promise<Delivery[]> {
    const { crew } = this;
    const { calls, directory, runtime } = this.front.context;
    const { signal } = round;
    const { row } = crew;
    const { id, leaseMs, partitions } = this.options;
    if (row.settings.mode === 'exclusive' && crew.seat === 'taken') throw inUse(row.name);
    const activeMs = crew.activeMs(this);
    const nodes = activeMs > 0 ? crew.nodes(partitions) : [];
    const waitMs = activeMs > 0 ? Math.min(leftMs, activeMs) : leftMs;
    const demand: Demand = { ...about(row), ...credit, worker: id, leaseMs, partitions, waitMs };
    const rest = async (restMs: number): Promise<Delivery[]> => {
      await sleep(runtime.clock, Math.min(restMs, waitMs), signal).catch(() => undefined);
      return [];
    };
    const unlessTransient = (error: unknown): Promise<Delivery[]> => {
      if (!isTransient(error)) throw error;
      return rest(FAILURE_REST_MS);
    };

    if (nodes.length === 0) return rest(waitMs);
    if (nodes.length === 1 && nodes[0]!.nodeId === directory.self.nodeId) {
      return this.unlessEnded(calls.call(nodes[0]!, TAKE, demand, signal), signal).catch(unlessTransient);
    }
    for (const node of nodes) {
      if (signal.aborted) return [];
      const deliveries = await this.takeFrom(node, { ...demand, waitMs: 0 }, signal);
      if (deliveries.length > 0) return deliveries;
    }
    if (waitMs === 0 || signal.aborted) return [];
    try {
      const looks = nodes.map((node) => calls.call(node, LOOK, demand, signal).catch(unlessTransient));
      await Promise.race([...looks, rest(waitMs)]);
    } finally {
      round.abort(ROUND_OVER);
    }
    return [];
  }

  private async takeFrom(node: Node, demand: Demand, signal: AbortSignal): Promise<Delivery[]> {
    const { router, context } = this.front;
    const taking = router.within({}, (limit) => context.calls.call(node, TAKE, demand, limit));
    try {
      return await this.unlessEnded(taking, signal);
    } catch (error) {
      if (!isTransient(error)) throw error;
      return [];
    }
  }

  /** Gives what `taking` does, or nothing once `signal` aborts. Then what still comes is released. */
  private async unlessEnded(taking: Promise<Delivery[]>, signal: AbortSignal): Promise<Delivery[]> {
    try {
      return await abortable(taking, signal);
    } catch (error) {
      if (!signal.aborted || error !== signal.reason) throw error;
    }
    this.front.tasks.spawn('releasing records', async (stop) => {
      const deliveries = await abortable(taking, stop).catch(asRefusal);
      if (Array.isArray(deliveries)) await this.release(deliveries);
    });
    return [];
  }

  /** If this fails, the leases run out. */
  private async release(deliveries: readonly Delivery[]): Promise<void> {
    if (deliveries.length === 0) return;
    const { front } = this;
    const settlements = deliveries.map(({ lease }) => ({ action: 'release', lease }) as const);
    await front.router
      .within({ timeoutMs: RELEASE_TIMEOUT_MS }, (signal) => {
        const { row } = this.crew;
        return settle(front, { row, topic: front.catalog.topicOf(row) }, settlements, signal);
      })
      .catch(asRefusal);
  }
}
