import { Packr } from 'msgpackr';
import { kindOf, messageOf, retriable, WeirError, type ErrorKind } from '#runtime/errors';
import { formatAddress, type Address } from '#runtime/network';
import type { Runtime } from '#runtime/runtime';
import { abortable, deferred, type Deferred } from '#runtime/waiting';
import { LocalCalls } from '../local-calls.ts';
import type { Method, Node } from '../types.ts';
import { Message, type Channel } from './channel.ts';
import { dial, type Credentials } from './handshake.ts';
import type { Conversation } from './listener.ts';

/** Calls under way on one connection. */
const MAX_CALLS = 65_536;

const packr = new Packr({ useRecords: false, int64AsType: 'number' });

type Failure = [id: number, kind: ErrorKind, code: string | null, message: string];

/** The calling end of one connection. */
class Line {
  private readonly pending = new Map<number, Deferred<unknown>>();
  private nextId = 1;

  constructor(
    readonly channel: Channel,
    onClose: () => void,
    private readonly count: (bytes: number) => void,
  ) {
    channel.events = {
      message: (type, payload) => this.receive(type, payload),
      close: (reason) => {
        onClose();
        for (const call of this.pending.values()) call.reject(outcomeUnknown(reason));
      },
    };
  }

  async call(name: string, request: unknown, signal: AbortSignal): Promise<unknown> {
    const { channel } = this;
    if (channel.closure) throw channel.closure;
    if (this.pending.size >= MAX_CALLS) throw retriable('BROKER_NOT_AVAILABLE', 'too many calls wait for that broker');
    const id = this.nextId++;
    const answer = deferred<unknown>();
    this.pending.set(id, answer);
    const payload = packr.pack([id, name, request]);
    this.count(payload.length);
    channel.send(Message.call, payload);
    try {
      return await abortable(answer.promise, signal);
    } catch (error) {
      if (!signal.aborted || error !== signal.reason) throw error;
      channel.send(Message.cancel, packr.pack(id));
      throw outcomeUnknown(error);
    } finally {
      this.pending.delete(id);
    }
  }

  private receive(type: number, payload: Buffer): void {
    this.count(payload.length);
    if (type === Message.answer) {
      const [id, answer] = packr.unpack(payload) as [number, unknown];
      this.pending.get(id)?.resolve(answer);
    } else if (type === Message.failure) {
      const [id, kind, code, message] = packr.unpack(payload) as Failure;
      this.pending.get(id)?.reject(new WeirError(kind, message, { code: code ?? undefined }));
    } else {
      throw new Error(`message ${type} does not answer a call`);
    }
  }
}

function outcomeUnknown(cause: unknown): WeirError {
  const message = `another broker did not answer: ${messageOf(cause)}`;
  return new WeirError('unknown-outcome', message, { code: 'BROKER_NOT_AVAILABLE' });
}

/** Calls between the brokers of a cluster, on one connection from each to each. */
export class PeerCalls extends LocalCalls {
  private readonly lines = new Map<string, Promise<Line>>();
  private readonly bytes = { same: 0, other: 0 };
  private closed = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly credentials: Credentials,
    private readonly self: Pick<Node, 'nodeId' | 'zone'>,
  ) {
    super();
    runtime.metrics.counter(
      {
        name: 'weir_forwarded_bytes_total',
        help: 'Bytes of calls to other brokers and of their answers, by whether they left the zone.',
      },
      () => Object.entries(this.bytes).map(([zone, value]) => ({ labels: { zone }, value })),
    );
  }

  override async call<Request, Answer>(
    node: Node | undefined,
    method: Method<Request, Answer>,
    request: Request,
    signal: AbortSignal,
  ): Promise<Answer> {
    if (!node || node.nodeId === this.self.nodeId) return super.call(node, method, request, signal);
    const { peer } = node.endpoints;
    if (!peer) throw retriable('BROKER_NOT_AVAILABLE', `broker ${node.nodeId} is not part of the cluster`);
    const line = await abortable(this.lineTo(peer, node.zone === this.self.zone ? 'same' : 'other'), signal);
    return (await line.call(method.name, request, signal)) as Answer;
  }

  /** Drops the connections to all but these addresses, so that calls to a broker that is gone fail at once. */
  keepOnly(addresses: readonly Address[]): void {
    const kept = new Set(addresses.map(formatAddress));
    for (const [key, line] of this.lines) {
      if (kept.has(key)) continue;
      line.then(
        ({ channel }) => channel.close('that broker has left the cluster'),
        () => {},
      );
    }
  }

  /** The answering end of a peer's connection. */
  answer(channel: Channel): Conversation {
    const running = new Map<number, AbortController>();
    const gone = retriable('BROKER_NOT_AVAILABLE', 'the calling broker has given up');
    return {
      closed() {
        for (const controller of running.values()) controller.abort(gone);
      },
      message: (type, payload) => {
        if (type === Message.cancel) return running.get(packr.unpack(payload) as number)?.abort(gone);
        if (type !== Message.call) throw new Error(`message ${type} is not a call`);
        const [id, name, request] = packr.unpack(payload) as [number, string, unknown];
        const controller = new AbortController();
        running.set(id, controller);
        super
          .call(undefined, { name }, request, controller.signal)
          .finally(() => running.delete(id))
          .then((answer) => channel.send(Message.answer, packr.pack([id, answer])))
          .catch((error: unknown) => channel.send(Message.failure, packr.pack(this.failure(id, error))));
      },
    };
  }

  close(): void {
    this.closed = true;
    this.keepOnly([]);
  }

  /** This broker's own faults end this broker, not the caller. */
  private failure(id: number, error: unknown): Failure {
    const kind = kindOf(error);
    if (error instanceof WeirError && kind !== 'bug' && kind !== 'fenced') {
      return [id, kind, error.code ?? null, error.message];
    }
    this.runtime.fatal(error);
    return [id, 'unknown-outcome', 'BROKER_NOT_AVAILABLE', messageOf(error)];
  }

  private lineTo(address: Address, zone: 'same' | 'other'): Promise<Line> {
    if (this.closed) return Promise.reject(retriable('BROKER_NOT_AVAILABLE', 'the broker is stopping'));
    const key = formatAddress(address);
    const forget = (): void => void this.lines.delete(key);
    const line =
      this.lines.get(key) ??
      dial(this.runtime, this.credentials, address).then(
        (channel) => new Line(channel, forget, (bytes) => (this.bytes[zone] += bytes)),
        (error: unknown) => {
          forget();
          throw retriable('BROKER_NOT_AVAILABLE', `the broker at ${key} cannot be reached: ${messageOf(error)}`);
        },
      );
    this.lines.set(key, line);
    return line;
  }
}
