/**
 * What a coordinator does with each request for one transactional id. Pure: a decision returns entries, or throws a
 * refusal.
 *
 * - A prepared transaction changes only by `complete`, so its verdict is final and no two of one id overlap.
 * - An abort that the holder did not ask for bumps the epoch, so the holder cannot go on to commit the rest.
 * - Numbers rise with each transaction of an id.
 */
import type { Verdict } from '#protocol/markers';
import { invalid, type WeirError } from '#runtime/errors';
import type { Status, TransactionEntry } from './entries.ts';
import { RESERVED_FOR_SHARDS_BYTES } from './limits.ts';
import { SHARD_BYTES, type Transaction, idBytes, isPrepared } from './table.ts';
import type { EndRequest, Holder, InitRequest, JoinRequest, ProducerIdentity } from './types.ts';

/** The one above it is kept for the markers that end this epoch. */
const LAST_EPOCH = 0x7ffe;
/** A number starts with the slot's epoch, so that it rises even if an accepted loss takes the slot's state back. */
const NUMBERS_PER_EPOCH = 2 ** 32;

export interface Circumstances {
  readonly nowMs: number;
  readonly slotEpoch: number;
  readonly spareBytes: number;
  /** Present if `needsProducerId`. */
  readonly freshProducerId: number | undefined;
}

/** Without an answer, the request is decided again once the transaction that is now prepared is complete. */
export interface Decision<Answer> {
  readonly entries: TransactionEntry[];
  readonly answer?: Answer;
}

/** Changes nothing. Once it is safe, its writer is known to have been the coordinator. */
export const PROBE: TransactionEntry = { kind: 'probe', transactionalId: '' };

const WAIT: Decision<never> = { entries: [] };
const PREPARED = { commit: 'PrepareCommit', abort: 'PrepareAbort' } as const;
const COMPLETE = { commit: 'CompleteCommit', abort: 'CompleteAbort' } as const;

export function needsProducerId(transaction: Transaction | undefined): boolean {
  return !transaction || transaction.status.holder.producerEpoch >= LAST_EPOCH;
}

export function verdictOf({ state }: Status): Verdict | undefined {
  if (state === 'Empty' || state === 'Ongoing') return undefined;
  return state === PREPARED.commit || state === COMPLETE.commit ? 'commit' : 'abort';
}

/** Gives the id to a new holder, or its holder the next epoch. An open transaction is aborted first. */
export function init(
  transaction: Transaction | undefined,
  request: InitRequest,
  now: Circumstances,
): Decision<ProducerIdentity> {
  const { transactionalId, timeoutMs, current } = request;
  const fresh = { state: 'Empty', marker: undefined, timeoutMs, startedAtMs: -1, updatedAtMs: now.nowMs } as const;
  if (!transaction) {
    if (idBytes(transactionalId) > now.spareBytes) throw full();
    const holder = { producerId: now.freshProducerId!, producerEpoch: 0 };
    const status = { ...fresh, holder, previous: undefined, number: 0 };
    return { entries: [{ kind: 'status', transactionalId, status }], answer: holder };
  }
  const { status } = transaction;
  if (current && !isSame(current, status.holder)) {
    if (!isSame(current, status.previous)) throw fenced(transactionalId);
    return isPrepared(status) ? WAIT : { entries: [], answer: status.holder };
  }
  if (isPrepared(status)) return WAIT;
  const previous = current && status.holder;
  if (status.state === 'Ongoing')
    return { entries: update(transaction, { ...prepareBumped(status, 'abort', now), previous }, now) };
  const holder = nextHolder(status, now);
  return { entries: update(transaction, { ...fresh, holder, previous }, now), answer: holder };
}

/** Adds shards, beginning a transaction if need be, or only checks that they were added. Answers with its number. */
export function join(transaction: Transaction | undefined, request: JoinRequest, now: Circumstances): Decision<number> {
  const { transactionalId, joining } = request;
  checkHolder(transaction, request);
  const { status } = transaction;
  if (isPrepared(status)) return WAIT;
  const shardIds = [...new Set(request.shardIds)].filter((shardId) => !transaction.shardIds.has(shardId));
  if (shardIds.length === 0) return { entries: [], answer: status.number };
  if (joining === 'explicit') {
    throw invalid('TRANSACTION_ABORTABLE', 'the partition or group has not been added to an open transaction');
  }
  if (shardIds.length * SHARD_BYTES > now.spareBytes + RESERVED_FOR_SHARDS_BYTES) throw full();
  const joined = { kind: 'joined', transactionalId, shardIds } as const;
  if (status.state === 'Ongoing') return { entries: [joined], answer: status.number };
  const number = Math.max(status.number, now.slotEpoch * NUMBERS_PER_EPOCH) + 1;
  const begun = update(transaction, { state: 'Ongoing', number, startedAtMs: now.nowMs }, now);
  return { entries: [...begun, joined], answer: number };
}

/** Answers with the identity for the holder's next transaction. */
export function end(
  transaction: Transaction | undefined,
  request: EndRequest,
  now: Circumstances,
): Decision<ProducerIdentity> {
  const { verdict, epochs } = request;
  if (transaction && epochs === 'bump' && isSame(request, transaction.status.previous))
    return endAgain(transaction, verdict);
  checkHolder(transaction, request);
  const { status } = transaction;
  if (epochs === 'keep') {
    if (verdictOf(status) === verdict) return { entries: [PROBE], answer: status.holder };
    if (status.state !== 'Ongoing') throw cannotEnd(status, verdict);
    const prepared = { state: PREPARED[verdict], marker: status.holder, previous: undefined };
    return { entries: update(transaction, prepared, now), answer: status.holder };
  }
  if (isPrepared(status)) return WAIT;
  const prepared = prepareBumped(status, verdict, now);
  if (status.state === 'Ongoing') return { entries: update(transaction, prepared, now), answer: prepared.holder };
  if (verdict === 'commit') throw cannotEnd(status, verdict);
  // The holder may have writes on their way, which only a new epoch keeps out of its next transaction.
  const aborted = { ...prepared, state: COMPLETE.abort, marker: undefined };
  return { entries: update(transaction, aborted, now), answer: prepared.holder };
}

/** Aborts the transaction of this number, if it is still open. */
export function timeOut(transaction: Transaction | undefined, number: number, now: Circumstances): Decision<true> {
  if (transaction?.status.state !== 'Ongoing' || transaction.status.number !== number)
    return { entries: [], answer: true };
  return { entries: update(transaction, prepareBumped(transaction.status, 'abort', now), now), answer: true };
}

/** For a prepared transaction whose markers are all safe. */
export function complete(transaction: Transaction, nowMs: number): TransactionEntry[] {
  return update(transaction, { state: COMPLETE[verdictOf(transaction.status)!], marker: undefined }, { nowMs });
}

/** For a holder that has not heard of its last bump: the answer was lost, or its transaction timed out. */
function endAgain({ transactionalId, status }: Transaction, verdict: Verdict): Decision<ProducerIdentity> {
  const decided = verdictOf(status);
  if (decided === verdict) return { entries: [], answer: status.holder };
  throw decided === 'commit' ? cannotEnd(status, verdict) : fenced(transactionalId);
}

function prepareBumped(
  status: Status,
  verdict: Verdict,
  now: Circumstances,
): Pick<Status, 'state' | 'holder' | 'previous' | 'marker'> {
  const { producerId, producerEpoch } = status.holder;
  return {
    state: PREPARED[verdict],
    holder: nextHolder(status, now),
    previous: status.holder,
    marker: { producerId, producerEpoch: producerEpoch + 1 },
  };
}

function nextHolder({ holder: { producerId, producerEpoch } }: Status, now: Circumstances): ProducerIdentity {
  if (producerEpoch < LAST_EPOCH) return { producerId, producerEpoch: producerEpoch + 1 };
  return { producerId: now.freshProducerId!, producerEpoch: 0 };
}

function update(
  { transactionalId, status }: Transaction,
  change: Partial<Status>,
  { nowMs }: { nowMs: number },
): TransactionEntry[] {
  return [{ kind: 'status', transactionalId, status: { ...status, ...change, updatedAtMs: nowMs } }];
}

function isSame(a: ProducerIdentity, b: ProducerIdentity | undefined): boolean {
  return a.producerId === b?.producerId && a.producerEpoch === b.producerEpoch;
}

function checkHolder(transaction: Transaction | undefined, claim: Holder): asserts transaction is Transaction {
  const { transactionalId, producerId } = claim;
  if (transaction && isSame(claim, transaction.status.holder)) return;
  const known = [transaction?.status.holder.producerId, transaction?.status.previous?.producerId];
  if (known.includes(producerId)) throw fenced(transactionalId);
  const message = `the transactional id ${JSON.stringify(transactionalId)} has expired, or is not producer ${producerId}'s`;
  throw invalid('INVALID_PRODUCER_ID_MAPPING', message);
}

function fenced(transactionalId: string): WeirError {
  const id = JSON.stringify(transactionalId);
  return invalid(
    'PRODUCER_FENCED',
    `another producer has taken the transactional id ${id}, or the transaction has ended or timed out`,
  );
}

function cannotEnd({ state }: Status, verdict: Verdict): WeirError {
  return invalid('INVALID_TXN_STATE', `there is no open transaction to ${verdict}: the state is ${state}`);
}

function full(): WeirError {
  return invalid(
    'POLICY_VIOLATION',
    'the coordinator slot is full of transactional ids; reuse ids, or wait until some expire',
  );
}
