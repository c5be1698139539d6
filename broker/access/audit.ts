/**
 * The audit trail: one JSON record for each event, in a topic that only brokers write. An event is written after its
 * change, in the background. One that cannot be written goes to the log instead.
 */
import { messageOf } from '#runtime/errors';
import { Tasks, persist } from '#runtime/tasks';
import { Condition, abortable } from '#runtime/waiting';
import type { BrokerContext } from '../context.ts';
import { type Principal, asBroker } from '../principal.ts';
import { withTimeout } from '../topics/deadline.ts';
import {
  RATION_WINDOW_MS,
  MAX_EVENTS_PER_WINDOW,
  MAX_EVENT_BYTES,
  MAX_EVENT_TEXT_LENGTH,
  MAX_WAITING_EVENTS,
} from './limits.ts';

const EVENTS_PER_WRITE = 500;
const FLUSH_MS = 2000;

export interface AuditEvent {
  /** As `topic.create`. */
  action: string;
  resource: { readonly type: string; readonly name: string };
  /** Plain data. Never a password, a token, or the key or value of a record. */
  details?: object;
}

/** Resolves once the events, each a line of JSON, are safe. */
export type AuditWriter = (events: readonly string[], signal: AbortSignal) => Promise<unknown>;

/** The kinds of events that each have a bounded rate of their own. */
export type Ration = 'denials' | 'seeks';

interface Window {
  /** The events recorded, by principal. */
  readonly seen: Map<string, Set<string>>;
  recordedCount: number;
  omittedCount: number;
}

function shortened(key: string, value: unknown): unknown {
  // Details may be parts of a Protobuf message.
  if (key === '$typeName') return undefined;
  const isLong = typeof value === 'string' && value.length > MAX_EVENT_TEXT_LENGTH;
  return isLong ? `${value.slice(0, MAX_EVENT_TEXT_LENGTH)}…` : value;
}

export class AuditTrail {
  private readonly tasks: Tasks;
  private readonly changed = new Condition();
  private readonly waiting: string[] = [];
  private readonly windows = new Map<Ration, Window>();

  constructor(private readonly context: BrokerContext) {
    this.tasks = new Tasks(context.runtime);
  }

  start(write: AuditWriter): void {
    this.tasks.every('counting omitted events', RATION_WINDOW_MS, () => this.endWindow());
    this.tasks.spawn('writing the audit topic', async (signal) => {
      for (;;) {
        await this.changed.until(() => this.waiting.length > 0, signal);
        await this.writeSome(write, signal);
      }
    });
  }

  /** Gives what has been recorded a moment to be written. It never rejects. */
  async flush(stop: AbortSignal): Promise<void> {
    this.endWindow();
    if (this.waiting.length === 0) return;
    const limit = { clock: this.context.runtime.clock, stop, timeoutMs: FLUSH_MS };
    await withTimeout(limit, (signal) => this.changed.until(() => this.waiting.length === 0, signal)).catch(() => {});
  }

  async stop(): Promise<void> {
    await this.tasks.stop();
    for (const event of this.waiting.splice(0)) this.logInstead(event, 'the broker stopped');
  }

  record({ name, host }: Principal, { action, resource, details }: AuditEvent): void {
    const { runtime, directory } = this.context;
    const time = new Date(runtime.clock.nowMs()).toISOString();
    const head = { version: 1, time, broker: directory.self.nodeId, principal: name, host, action, resource };
    let event = JSON.stringify({ ...head, details }, shortened);
    if (Buffer.byteLength(event) > MAX_EVENT_BYTES) {
      event = JSON.stringify({ ...head, details: { tooLarge: true } }, shortened);
    }
    if (this.tasks.signal.aborted) return this.logInstead(event, 'the broker stopped');
    if (this.waiting.length >= MAX_WAITING_EVENTS) return this.logInstead(event, 'too many events wait');
    this.waiting.push(event);
    this.changed.notify();
  }

  /** As `record`, for events that anyone can cause at any rate. Repeats, and those past the limits, are only counted. */
  recordRationed(ration: Ration, principal: Principal, event: AuditEvent): void {
    const window: Window = this.windows.get(ration) ?? { seen: new Map(), recordedCount: 0, omittedCount: 0 };
    this.windows.set(ration, window);
    const seen = window.seen.get(principal.name) ?? new Set();
    const hasRoom = window.recordedCount < MAX_EVENTS_PER_WINDOW && seen.size < MAX_EVENTS_PER_WINDOW / 10;
    const key = hasRoom ? JSON.stringify([principal.host, event], shortened) : undefined;
    if (key === undefined || seen.has(key)) {
      window.omittedCount++;
      return;
    }
    window.seen.set(principal.name, seen.add(key));
    window.recordedCount++;
    this.record(principal, event);
  }

  private endWindow(): void {
    const resource = { type: 'broker', name: String(this.context.directory.self.nodeId) };
    for (const [ration, { omittedCount: count }] of this.windows) {
      if (count > 0) this.record(asBroker('audit'), { action: `${ration}.omitted`, resource, details: { count } });
    }
    this.windows.clear();
  }

  private async writeSome(write: AuditWriter, signal: AbortSignal): Promise<void> {
    const events = this.waiting.slice(0, EVENTS_PER_WRITE);
    try {
      const options = { name: 'writing the audit topic', signal };
      await persist(this.context.runtime, options, () => abortable(write(events, signal), signal));
    } catch (error) {
      if (signal.aborted) throw error;
      for (const event of events) this.logInstead(event, messageOf(error));
    }
    this.waiting.splice(0, events.length);
    this.changed.notify();
  }

  private logInstead(event: string, cause: string): void {
    this.context.runtime.log.warn({ event, cause }, 'an audit event may be missing from the audit topic');
  }
}
