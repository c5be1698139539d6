/**
 * A real etcd.
 *
 * - Calls stay with one member until it fails, and then try each other member once.
 * - A certificate that is refused ends a start at once. Later it is an outage, since certificates get replaced.
 * - A write is `retriable` only if none of its tries can have been acted on.
 */
import { status } from '@grpc/grpc-js';
import type {
  ICompare,
  ILeaseGrantResponse,
  ILeaseKeepAliveResponse,
  IRangeResponse,
  ITxnResponse,
  IWatchRequest,
  IWatchResponse,
} from 'etcd3';
import { WeirError } from '#runtime/errors';
import { type Member, MemberFailure, type Method } from './member.ts';
import type { Etcd, EtcdCall, KeyRange, KeyValue, Page, WatchEvents } from './types.ts';

/** Short, so that a frozen member is left well within a lease. It grows for a method that no member answers in time. */
const FIRST_TIMEOUT_MS = 1000;
const LONGEST_TIMEOUT_MS = 8000;
const LEASE_NOT_FOUND = /requested lease not found/;
const NO_SUCH_REVISION = /required revision (has been compacted|is a future revision)/;

interface Request extends EtcdCall {
  method: Method;
  body: object;
  /** An error that is an answer, and yields undefined. */
  tolerated?: RegExp;
}

export class RemoteEtcd implements Etcd {
  readonly location: string;
  private readonly prefix: string;
  private current = 0;
  private hasAnswered = false;
  /** Ends each open watch. They are all at the current member. */
  private readonly watches = new Set<() => void>();
  private readonly timeoutsMs = new Map<string, number>();

  constructor(
    private readonly members: readonly Member[],
    names: { prefix: string; location: string },
  ) {
    this.prefix = names.prefix;
    this.location = names.location;
  }

  async range({ limit = 0, ...range }: KeyRange & { limit?: number }, call?: EtcdCall): Promise<Page> {
    const body = { ...this.span(range), limit };
    const { kvs, header } = (await this.call<IRangeResponse>({ ...call, method: ['KV', 'range'], body }))!;
    const items = kvs.map((kv) => ({
      key: this.nameOf(kv.key),
      value: kv.value,
      createRevision: Number(kv.create_revision),
    }));
    return { items, revision: Number(header.revision) };
  }

  async swap({ key, expected, writes }: Parameters<Etcd['swap']>[0], call?: EtcdCall): Promise<boolean> {
    const compare: ICompare = expected
      ? { key: this.keyOf(key), result: 'Equal', target: 'Value', value: expected }
      : { key: this.keyOf(key), result: 'Equal', target: 'Create', create_revision: 0 };
    const success = writes.map(({ key, value }) => ({ request_put: { key: this.keyOf(key), value } }));
    return (await this.call<ITxnResponse>({ ...call, method: ['KV', 'txn'], body: { compare: [compare], success } }))!
      .succeeded;
  }

  async deleteRange(range: KeyRange, call?: EtcdCall): Promise<void> {
    await this.call({ ...call, method: ['KV', 'deleteRange'], body: this.span(range) });
  }

  async compact(revision: number, call?: EtcdCall): Promise<void> {
    await this.call({ ...call, method: ['KV', 'compact'], body: { revision }, tolerated: NO_SUCH_REVISION });
  }

  watch(range: KeyRange, events: WatchEvents): () => void {
    const stopped = new AbortController();
    const { signal } = stopped;
    const stop = (): void => {
      this.watches.delete(end);
      stopped.abort();
    };
    const end = (): void => {
      if (signal.aborted) return;
      stop();
      events.ended();
    };
    const onResponse = (response: IWatchResponse): void => {
      if (signal.aborted) return;
      if (response.canceled) return end();
      if (response.created) return events.started();
      const written: KeyValue[] = [];
      const deleted: string[] = [];
      for (const { type, kv } of response.events) {
        if (type === 'Put') written.push({ key: this.nameOf(kv.key), value: kv.value });
        else deleted.push(this.nameOf(kv.key));
      }
      if (response.events.length > 0) events.changed(written, deleted);
    };
    this.watches.add(end);
    this.members[this.current]!.openWatch<IWatchRequest, IWatchResponse>({ timeoutMs: LONGEST_TIMEOUT_MS, signal })
      .then((stream) => {
        stream.on('data', onResponse).on('error', end).on('end', end);
        if (signal.aborted) return stream.cancel();
        signal.addEventListener('abort', () => stream.cancel());
        stream.write({ create_request: this.span(range) });
      })
      .catch(end);
    return stop;
  }

  async grantLease(leaseMs: number, call?: EtcdCall): Promise<string> {
    const body = { TTL: Math.ceil(leaseMs / 1000) };
    return (await this.call<ILeaseGrantResponse>({ ...call, method: ['Lease', 'leaseGrant'], body }))!.ID;
  }

  async putLeased({ key, value }: KeyValue, leaseId: string, call?: EtcdCall): Promise<boolean> {
    const body = { key: this.keyOf(key), value, lease: leaseId };
    return (await this.call({ ...call, method: ['KV', 'put'], body, tolerated: LEASE_NOT_FOUND })) !== undefined;
  }

  async keepAlive(leaseId: string, call?: EtcdCall): Promise<boolean> {
    const method: Method = ['Lease', 'leaseKeepAlive'];
    const answer = await this.call<ILeaseKeepAliveResponse>({
      ...call,
      method,
      body: { ID: leaseId },
      tolerated: LEASE_NOT_FOUND,
    });
    return Number(answer?.TTL) > 0;
  }

  async revokeLease(leaseId: string, call?: EtcdCall): Promise<void> {
    await this.call({ ...call, method: ['Lease', 'leaseRevoke'], body: { ID: leaseId }, tolerated: LEASE_NOT_FOUND });
  }

  close(): Promise<void> {
    this.endWatches();
    for (const member of this.members) member.close();
    return Promise.resolve();
  }

  private async call<Response>({ method, body, signal, tolerated }: Request): Promise<Response | undefined> {
    const [, name] = method;
    const timeoutMs = this.timeoutsMs.get(name) ?? FIRST_TIMEOUT_MS;
    const failures: MemberFailure[] = [];
    const first = this.current;
    for (let step = 0; step < this.members.length; step++) {
      const at = (first + step) % this.members.length;
      try {
        const response = await this.members[at]!.call<Response>(method, body, { timeoutMs, signal });
        this.hasAnswered = true;
        this.timeoutsMs.set(name, Math.max(FIRST_TIMEOUT_MS, timeoutMs / 2));
        return response;
      } catch (error) {
        if (!(error instanceof MemberFailure)) throw error;
        if (tolerated?.test(error.message)) return undefined;
        if (error.isRefusal && !failures.some(({ wasSent }) => wasSent)) {
          throw new WeirError('invalid', `etcd at ${this.location} refuses this client: ${error.message}`);
        }
        failures.push(error);
        if (signal?.aborted) break;
        this.leave(at);
      }
    }
    if (failures.some(({ code }) => code === status.DEADLINE_EXCEEDED)) {
      this.timeoutsMs.set(name, Math.min(LONGEST_TIMEOUT_MS, timeoutMs * 2));
    }
    const kind = name !== 'range' && failures.some(({ wasSent }) => wasSent) ? 'unknown-outcome' : 'retriable';
    const causes = [...new Set(failures.map(({ message }) => message))].join('; ');
    if (!this.hasAnswered && !signal?.aborted && failures.every(({ isDistrust }) => isDistrust)) {
      throw new WeirError('invalid', `TLS with etcd at ${this.location} fails: ${causes}`);
    }
    throw new WeirError(kind, `etcd at ${this.location} is unavailable: ${causes}`);
  }

  private leave(failed: number): void {
    if (this.current !== failed || this.members.length === 1) return;
    this.current = (failed + 1) % this.members.length;
    this.endWatches();
  }

  private endWatches(): void {
    for (const end of [...this.watches]) end();
  }

  private span({ from, to }: KeyRange): { key: Buffer; range_end: Buffer } {
    return { key: this.keyOf(from), range_end: this.keyOf(to) };
  }

  private keyOf(name: string): Buffer {
    return Buffer.from(this.prefix + name);
  }

  private nameOf(key: Buffer): string {
    return key.toString().slice(this.prefix.length);
  }
}
