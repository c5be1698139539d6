import type { Api, Outgoing } from '#protocol/api';
import { decodeResponse, encodeRequest } from '#protocol/messages';
import type { Clock } from '#runtime/clock';
import type { Socket } from '#runtime/network';
import { check } from '../checker/violation.ts';
import type { Run } from '../fleet.ts';

/** The version that simulated clients use, by API: ones that name topics by id where Kafka has them. Else the newest. */
const VERSIONS: Record<string, number> = {
  Produce: 13,
  Fetch: 13,
  ListOffsets: 7,
  Metadata: 12,
  OffsetCommit: 8,
  OffsetFetch: 7,
  FindCoordinator: 3,
  InitProducerId: 4,
  CreateTopics: 7,
  DeleteTopics: 6,
  DeleteRecords: 2,
  IncrementalAlterConfigs: 1,
};

/** A client's connection to one broker process. Calls are pipelined, and one that takes too long closes it. */
export class Connection {
  closed = false;
  private readonly waiting: ((frame: Buffer | undefined) => void)[] = [];
  private received: Buffer = Buffer.alloc(0);
  private nextCorrelationId = 0;

  constructor(
    private readonly clock: Clock,
    private readonly socket: Socket,
    readonly witness: Run,
    private readonly timeoutMs: number,
  ) {
    socket.start({ data: (chunk) => this.receive(chunk), drain() {}, close: () => this.close() });
  }

  /** Undefined if no answer came. */
  call<Request, Response>(
    api: Api<Request, Response>,
    request: Outgoing<Request>,
    version = VERSIONS[api.name] ?? api.maxVersion,
  ): Promise<Response | undefined> {
    if (this.closed) return Promise.resolve(undefined);
    const header = { version, correlationId: this.nextCorrelationId++, clientId: 'simulated' };
    this.socket.write(encodeRequest(api, header, request));
    const timer = this.clock.after(this.timeoutMs, () => this.close());
    return new Promise((resolve) =>
      this.waiting.push((frame) => {
        timer.cancel();
        if (!frame) return resolve(undefined);
        const { correlationId, response } = decodeResponse(api, header.version, frame);
        check(correlationId === header.correlationId, `the answer to a ${api.name} request came out of order`);
        resolve(response);
      }),
    );
  }

  close(): void {
    this.closed = true;
    this.socket.destroy();
    for (const settle of this.waiting.splice(0)) settle(undefined);
  }

  private receive(chunk: Buffer): void {
    this.received = Buffer.concat([this.received, chunk]);
    while (!this.closed && this.received.length >= 4 && this.received.length >= 4 + this.received.readInt32BE()) {
      const end = 4 + this.received.readInt32BE();
      const settle = this.waiting.shift();
      check(settle, 'a broker sent an answer that nobody had asked for');
      settle(this.received.subarray(4, end));
      this.received = this.received.subarray(end);
    }
  }
}
