/** The operations of a transaction, through any broker: each is carried to the coordinator that serves it. */
import type { Method } from '#broker/cluster/types';
import type { BrokerContext } from '#broker/context';
import type { Refusals } from '#broker/groups/types';
import type { Principal } from '#broker/principal';
import type { Slots } from '#broker/slots/slots';
import { withTimeout } from '#broker/topics/deadline';
import { WeirError, invalid, isTransient, messageOf, retriable } from '#runtime/errors';
import { persist } from '#runtime/tasks';
import { abortable } from '#runtime/waiting';
import type { EndRequest, InitRequest, JoinRequest, OffsetsRequest, ProducerIdentity } from './types.ts';

/** Outlasts a takeover, and leaves a client the time to hear of a failure. */
const FORWARD_MS = 10_000;

type Forwarded<Request, Answer> = Method<{ principal: Principal; request: Request }, Answer>;

const INIT: Forwarded<InitRequest, ProducerIdentity> = { name: 'transactions.init' };
const END: Forwarded<EndRequest, ProducerIdentity> = { name: 'transactions.end' };
const OFFSETS: Forwarded<OffsetsRequest, ([code: string, message: string] | null)[]> = { name: 'transactions.offsets' };
const JOIN: Method<JoinRequest, number> = { name: 'transactions.join' };

/** As the coordinator serves them. */
export interface TransactionOperations {
  init(principal: Principal, request: InitRequest): Promise<ProducerIdentity>;
  end(principal: Principal, request: EndRequest): Promise<ProducerIdentity>;
  commitOffsets(principal: Principal, request: OffsetsRequest): Promise<Refusals>;
}

/** Every operation may be repeated after a failure that is not `invalid`. */
export class Forwarding implements TransactionOperations {
  constructor(
    private readonly context: BrokerContext,
    private readonly slots: Slots,
    private readonly stop: AbortSignal,
    here: TransactionOperations,
    joinHere: (request: JoinRequest) => Promise<number>,
  ) {
    const { calls } = context;
    calls.handle(INIT, ({ principal, request }) => here.init(principal, request));
    calls.handle(END, ({ principal, request }) => here.end(principal, request));
    calls.handle(JOIN, joinHere);
    calls.handle(OFFSETS, async ({ principal, request }) => {
      const refusals = await here.commitOffsets(principal, request);
      return refusals.map((refusal): [string, string] | null => (refusal ? [refusal.code!, refusal.message] : null));
    });
  }

  init(principal: Principal, request: InitRequest): Promise<ProducerIdentity> {
    return this.ask(request.transactionalId, INIT, { principal, request });
  }

  end(principal: Principal, request: EndRequest): Promise<ProducerIdentity> {
    return this.ask(request.transactionalId, END, { principal, request });
  }

  async commitOffsets(principal: Principal, request: OffsetsRequest): Promise<Refusals> {
    const refusals = await this.ask(request.groupId, OFFSETS, { principal, request });
    return refusals.map((refusal) => (refusal ? invalid(...refusal) : undefined));
  }

  /**
   * For a partition or a group that is about to take a write: gives the number of the transaction. Fails as they do,
   * with `busyCode` if the coordinator cannot be asked.
   */
  async admit(request: JoinRequest, busyCode: string): Promise<number> {
    try {
      return await this.ask(request.transactionalId, JOIN, request);
    } catch (error) {
      if (isTransient(error))
        throw retriable(busyCode, `the transaction's coordinator gave no answer: ${messageOf(error)}`);
      throw error instanceof WeirError && error.code === 'PRODUCER_FENCED'
        ? invalid('INVALID_PRODUCER_EPOCH', error.message)
        : error;
    }
  }

  private ask<Request, Answer>(key: string, method: Method<Request, Answer>, request: Request): Promise<Answer> {
    const { runtime, calls } = this.context;
    return withTimeout({ clock: runtime.clock, stop: this.stop, timeoutMs: FORWARD_MS }, (signal) => {
      const attempt = async (): Promise<Answer> =>
        calls.call(await this.slots.coordinatorOf(key), method, request, signal);
      return persist(runtime, { name: 'asking a coordinator', signal }, () => abortable(attempt(), signal));
    }).catch((error: unknown) => {
      // An attempt that was given up on may still take effect.
      if (!isTransient(error)) throw error;
      throw new WeirError('unknown-outcome', messageOf(error), { code: 'COORDINATOR_NOT_AVAILABLE', cause: error });
    });
  }
}
