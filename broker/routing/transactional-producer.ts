/**
 * A transactional producer that runs at a broker, for a client that knows nothing of epochs and sequences.
 *
 * - Its steps are asked for one at a time, and the first failure is its last step: `close` follows.
 * - A transaction commits only if every record submitted to it is safe.
 */
import type { Verdict } from '#protocol/markers';
import { abortable } from '#runtime/waiting';
import type { Principal } from '../principal.ts';
import { asRefusal } from '../topics/outcome.ts';
import type { TransactionOperations } from '../transactions/forwarding.ts';
import type { ProducerIdentity } from '../transactions/types.ts';
import type { GroupOffset } from './consumer.ts';
import { throwFirst } from './forwarding.ts';
import type { Publication } from './publish-plan.ts';
import type { PublishRun, Published, Publishing } from './publishing.ts';

const DEFAULT_TIMEOUT_MS = 60_000;

export interface TransactionalOptions {
  principal: Principal;
  transactionalId: string;
  timeoutMs?: number;
  signal: AbortSignal;
}

export interface GroupProgress {
  groupId: string;
  /** Without it, the group does not check that the caller still holds the partitions. */
  member?: { memberId: string; generation: number };
  offsets: readonly GroupOffset[];
}

export class TransactionalProducer {
  private run: PublishRun | undefined;
  /** Whether the coordinator may have heard of the present transaction. */
  private isOpen = false;
  private writes: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly publishing: Publishing,
    private readonly transactions: TransactionOperations,
    private readonly options: TransactionalOptions,
    private identity: ProducerIdentity,
  ) {}

  static async start(
    publishing: Publishing,
    transactions: TransactionOperations,
    options: TransactionalOptions,
  ): Promise<TransactionalProducer> {
    const { principal, transactionalId, timeoutMs = DEFAULT_TIMEOUT_MS, signal } = options;
    const identity = await abortable(transactions.init(principal, { transactionalId, timeoutMs }), signal);
    return new TransactionalProducer(publishing, transactions, options, identity);
  }

  async publish(publication: Omit<Publication, 'producer' | 'sequence'>): Promise<{ stored: Promise<Published> }> {
    const { principal, transactionalId, signal } = this.options;
    this.run ??= this.publishing.open(principal, signal, { transactionalId, ...this.identity });
    const { stored } = await this.run.submit(publication);
    this.isOpen = true;
    this.writes = Promise.all([this.writes, stored]).then(() => undefined);
    // The failure is met by whoever awaits `stored`, and again by `end`.
    this.writes.catch(() => {});
    return { stored };
  }

  async storeOffsets({ groupId, member, offsets }: GroupProgress): Promise<void> {
    if (offsets.length === 0) return;
    const { principal, transactionalId } = this.options;
    const claim = { memberId: '', generation: -1, instanceId: null, ...member };
    const positions = offsets.map((each) => ({ ...each, leaderEpoch: -1 }));
    this.isOpen = true;
    const request = { transactionalId, ...this.identity, groupId, claim, positions, joining: 'implicit' } as const;
    throwFirst(await this.transactions.commitOffsets(principal, request));
  }

  async end(verdict: Verdict): Promise<void> {
    await this.writes;
    await this.decide(verdict);
  }

  /** Aborts a transaction that is open. If that fails, its time-out does it. */
  async close(): Promise<void> {
    await this.decide('abort').catch(asRefusal);
  }

  private async decide(verdict: Verdict): Promise<void> {
    if (!this.isOpen) return;
    const { principal, transactionalId } = this.options;
    this.isOpen = false;
    this.run = undefined;
    this.identity = await this.transactions.end(principal, {
      transactionalId,
      ...this.identity,
      verdict,
      epochs: 'bump',
    });
  }
}
