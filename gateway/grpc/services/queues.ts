import type { Delivery, Settlement, WorkerSession } from '#broker/queues/types';
import {
  type DeliverySchema,
  QueueService,
  type ReceiveStreamRequest,
  type ReceiveStreamResponseSchema,
  SettleAction,
  type Settlement as WireSettlement,
} from '#proto/generated/weir/v1/queue_pb';
import { Condition } from '#runtime/waiting';
import { badRequest, failureOf } from '../errors.ts';
import { MAX_DELIVERY_BYTES, MAX_PAGE_BYTES } from '../limits.ts';
import { type CallContext, type Method, type Reply, type Requests, type Send, duplex, unary } from '../method.ts';
import { fitting, optionalNumber } from '../shapes.ts';
import { subscriptionOf } from './subscription-shapes.ts';

/** A long poll answers this long before its deadline, so that no lease is made for an answer that comes too late. */
const DEADLINE_MARGIN_MS = 250;
/** What each failed settlement takes without its message. */
const FAILURE_BYTES = 16;

const { method } = QueueService;

function deliveryOf(delivery: Delivery): Reply<typeof DeliverySchema> {
  const { id, lease, leaseEndsAtMs, attempt, partition, offset, timestamp, priority, key, value, headers } = delivery;
  return {
    id,
    lease,
    leaseEndsAtMs,
    attempt,
    partition,
    offset,
    timestampMs: timestamp,
    priority,
    key,
    value,
    headers,
  };
}

function settlementOf({ lease, action, delayMs, error, leaseMs }: WireSettlement, index: number): Settlement {
  if (action === SettleAction.ACK) return { action: 'ack', lease };
  if (action === SettleAction.RELEASE) return { action: 'release', lease };
  if (action === SettleAction.RENEW) return { action: 'renew', lease, leaseMs: leaseMs || undefined };
  if (action === SettleAction.REJECT) return { action: 'reject', lease, error: error || undefined };
  if (action !== SettleAction.NACK) throw badRequest(`Settlement ${index} has no known action, so none was made`);
  return { action: 'nack', lease, delayMs: optionalNumber(delayMs), error: error || undefined };
}

/** Sends deliveries as credit allows, until the requests end. Returns those that never left the process. */
async function deliver(
  { signal, closing }: CallContext,
  session: WorkerSession,
  { firstCredit, requests }: { firstCredit: number; requests: Requests<ReceiveStreamRequest> },
  send: Send<typeof ReceiveStreamResponseSchema>,
): Promise<Delivery[]> {
  const changed = new Condition();
  let credit = firstCredit;
  let hasEnded = false;
  const listening = (async () => {
    try {
      for (let request; (request = await requests.next()); changed.notify()) {
        if (request.start) throw badRequest('Only the first request has "start"');
        credit += request.credit;
      }
    } finally {
      hasEnded = true;
      changed.notify();
      await session.close();
    }
  })();
  listening.catch(() => {});

  for (;;) {
    await changed.until(() => credit > 0 || hasEnded, closing);
    if (hasEnded) return listening.then(() => []);
    const deliveries = await session.receive({ maxRecords: credit, maxBytes: MAX_DELIVERY_BYTES, signal: closing });
    credit -= deliveries.length;
    if (deliveries.length > 0) await send({ deliveries: deliveries.map(deliveryOf) });
    if (signal.aborted) return deliveries;
    closing.throwIfAborted();
  }
}

export const queueMethods: Method[] = [
  unary(method.receive, async (context, { subscription, maxRecords, waitMs, leaseMs }) => {
    const leftMs = context.timeLeftMs();
    const deliveries = await context.broker.queues.receive(context.principal, subscription, {
      maxRecords: maxRecords || 1,
      maxBytes: MAX_PAGE_BYTES,
      waitMs: Math.max(0, Math.min(waitMs, Math.floor(Math.max(leftMs / 2, leftMs - DEADLINE_MARGIN_MS)))),
      leaseMs: leaseMs || undefined,
      signal: context.closing,
    });
    return { deliveries: deliveries.map(deliveryOf) };
  }),

  duplex(method.receiveStream, async (context, requests, send) => {
    const { broker, principal, closing } = context;
    const first = await requests.next(closing);
    if (!first?.start) throw badRequest('The first request needs "start"');
    const { subscription: name, leaseMs } = first.start;
    const subscription = await broker.queues.describe(principal, name, { signal: closing });
    const session = await broker.queues.openWorker(principal, name, { leaseMs: leaseMs || undefined, signal: closing });
    let unsent: Delivery[] = [];
    try {
      void send({ subscription: subscriptionOf(subscription) });
      unsent = await deliver(context, session, { firstCredit: first.credit, requests }, send);
    } finally {
      await session.close(unsent);
    }
  }),

  unary(method.settle, async ({ broker, principal, signal }, { subscription, settlements }) => {
    const outcomes = await broker.queues.settle(principal, subscription, settlements.map(settlementOf), { signal });
    const failed = outcomes.flatMap((outcome, index) => (outcome ? { index, failure: failureOf(outcome) } : []));
    // Every failure is listed, since the others count as safe. Their messages go if they would not fit.
    const roomBytes = failed.reduce((left, { failure }) => left - FAILURE_BYTES - failure.name.length, MAX_PAGE_BYTES);
    const explained = fitting(failed, roomBytes, ({ failure }) => Buffer.byteLength(failure.message) + 3);
    for (const { failure } of failed.slice(explained.length)) failure.message = '';
    return { failed };
  }),
];
