import { defineHandler } from '#gateway/kafka/handler';
import { serveKafka } from '#gateway/kafka/serve';
import { fetchApi } from '#protocol/generated/fetch';
import { heartbeatApi } from '#protocol/generated/heartbeat';
import { produceApi } from '#protocol/generated/produce';
import { encodeRequest } from '#protocol/messages';
import { deferred } from '#runtime/waiting';
import { World } from '../../simulation/world/world.ts';

export function request(api, version, correlationId, body = {}) {
  return Buffer.concat(encodeRequest(api, { version, correlationId, clientId: 'test' }, body));
}

export const heartbeat = (id) => request(heartbeatApi, 0, id);
export const fetch = (id) => request(fetchApi, 4, id);
export const produce = (id, sizeBytes = 10) =>
  request(produceApi, 7, id, { topicData: [{ partitionData: [{ records: Buffer.alloc(sizeBytes, id) }] }] });
export const records = (sizeBytes) => ({ responses: [{ partitions: [{ records: Buffer.alloc(sizeBytes) }] }] });

class Client {
  /** The answers so far, each without its size. */
  frames = [];
  isClosed = false;
  private received = Buffer.alloc(0);

  constructor(readonly socket) {
    socket.start({ data: (chunk) => this.receive(chunk), drain() {}, close: () => (this.isClosed = true) });
  }

  get answered() {
    return this.frames.map((frame) => frame.readInt32BE());
  }

  send(...parts) {
    this.socket.write(parts);
  }

  private receive(chunk) {
    this.received = Buffer.concat([this.received, chunk]);
    while (this.received.length >= 4 && this.received.length >= 4 + this.received.readInt32BE()) {
      const end = 4 + this.received.readInt32BE();
      this.frames.push(this.received.subarray(4, end));
      this.received = this.received.subarray(end);
    }
  }
}

/** Delivers in pieces and heeds a pause between them, as TCP does; the simulated network hands over all that is due. */
function inPieces(socket, pieceBytes, onWrite) {
  const pieces = [];
  let events;
  let isPaused = false;
  let hasEnded = false;
  function deliver() {
    while (!isPaused && pieces.length > 0) events.data(pieces.shift());
    if (hasEnded && pieces.length === 0) events.close();
  }
  function data(chunk) {
    for (let at = 0; at < chunk.length; at += pieceBytes) pieces.push(Buffer.from(chunk.subarray(at, at + pieceBytes)));
    deliver();
  }
  function close() {
    hasEnded = true;
    deliver();
  }
  return {
    remote: socket.remote,
    start: (given) => ((events = given), socket.start({ data, drain: () => given.drain(), close })),
    write: (parts, sent) => (onWrite(), socket.write(parts, sent)),
    pause: () => (isPaused = true),
    resume: () => ((isPaused = false), queueMicrotask(deliver)),
    end: () => socket.end(),
    destroy: () => socket.destroy(),
  };
}

/**
 * Runs `scenario` against a gateway on simulated time. Its handlers do as `rig.behave` says; by default Heartbeat
 * answers at once, while Produce (pipelined) and Fetch wait in `rig.calls` for the scenario to settle them.
 */
export function withGateway({ limits = {}, seed = 1, pieceBytes = 4096, attach = 'at once' }, scenario) {
  const world = new World(seed);
  const server = world.machine('broker').start();
  const rig = {
    world,
    server,
    calls: [],
    writes: 0,
    behave: (call) => (call.api === heartbeatApi ? {} : call.promise),
    started: () => rig.calls.map((call) => call.context.correlationId),
    settle: () => world.sleep(50),
    logs: () => server.logged.map((line) => line.message),
    metric: (name) => server.metrics.value(`weir_kafka_${name}`),
    connect: async () =>
      new Client(await world.runtime.network.connect(rig.gateway.address, new AbortController().signal)),
  };
  const handlerOf = (api, versions, extra) =>
    defineHandler({
      api,
      versions,
      handle(body, context) {
        rig.calls.push({ api, body, context, ...deferred() });
        return rig.behave(rig.calls.at(-1));
      },
      ...extra,
    });
  const handlers = [
    handlerOf(produceApi, [3, 9], { pipelined: true }),
    handlerOf(fetchApi, [4, 12]),
    handlerOf(heartbeatApi, [0, 4], { refuse: (_body, error) => error }),
  ];
  const listen = (address, accept) =>
    server.runtime.network.listen(address, (socket) => accept(inPieces(socket, pieceBytes, () => rig.writes++)));
  return world.run(async () => {
    const runtime = { ...server.runtime, network: { listen } };
    rig.gateway = await serveKafka(runtime, { host: 'broker', port: 0 }, { limits, handlers });
    if (attach === 'at once') rig.gateway.attach({ access: { onChange() {} }, authentication: { isRequired: false } });
    await scenario(rig);
  });
}
