import { describe, expect, test } from 'vitest';
import { toKafkaError } from '#gateway/kafka/errors';
import { CLOSE_CONNECTION, NO_ANSWER } from '#gateway/kafka/handler';
import { apiVersionsApi } from '#protocol/generated/api-versions';
import { ErrorCode } from '#protocol/generated/error-codes';
import { heartbeatApi } from '#protocol/generated/heartbeat';
import { metadataApi } from '#protocol/generated/metadata';
import { decodeResponse } from '#protocol/messages';
import { WeirError, corrupt, invalid } from '#runtime/errors';
import { abortable } from '#runtime/waiting';
import { fetch, heartbeat, produce, request, withGateway } from './rig.ts';

describe('order', () => {
  test('a pipelined request starts once the last is admitted, and any other once all are answered', () =>
    withGateway({}, async (rig) => {
      const client = await rig.connect();
      client.send(produce(1), produce(2), heartbeat(3), fetch(4), produce(5));
      await rig.settle();
      expect(rig.started()).toEqual([1]);
      rig.calls[0].context.admit();
      await rig.settle();
      expect(rig.started()).toEqual([1, 2]);
      rig.calls[1].resolve({});
      await rig.settle();
      expect([rig.started(), client.answered]).toEqual([[1, 2], []]);
      rig.calls[0].resolve({});
      await rig.settle();
      expect(rig.started()).toEqual([1, 2, 3, 4]);
      expect([client.answered, rig.writes]).toEqual([[1, 2, 3], 1]);
    }));

  test.each([1, 3, 700, 5000])('requests survive being cut into pieces of %i bytes', (pieceBytes) =>
    withGateway({ pieceBytes, seed: pieceBytes }, async (rig) => {
      rig.behave = ({ context }) => (context.admit(), rig.world.sleep(rig.world.random.integer(0, 3)).then(() => ({})));
      const sizes = Array.from({ length: 15 }, () =>
        rig.world.random.pick([0, 50, 300, 200 * Math.min(pieceBytes + 6, 45)]),
      );
      const client = await rig.connect();
      client.send(...sizes.map((size, id) => produce(id, size)));
      await rig.world.until(() => client.frames.length === sizes.length);
      expect(client.answered).toEqual([...sizes.keys()]);
      const bodies = rig.calls.map((call) => call.body.topicData[0].partitionData[0].records);
      expect(bodies.every((body, id) => body.equals(Buffer.alloc(sizes[id], id)))).toBe(true);
      expect([rig.metric('request_bytes'), rig.metric('unsent_bytes')]).toEqual([0, 0]);
    }),
  );

  test('a request with no answer leaves no gap', () =>
    withGateway({}, async (rig) => {
      rig.behave = ({ api }) => (api === heartbeatApi ? {} : NO_ANSWER);
      const client = await rig.connect();
      client.send(produce(1), heartbeat(2));
      await rig.settle();
      expect(client.answered).toEqual([2]);
    }));

  test("a handler's close comes after earlier answers and before later ones", () =>
    withGateway({}, async (rig) => {
      rig.behave = (call) => (call.context.admit(), call.promise);
      const client = await rig.connect();
      client.send(produce(1), produce(2), produce(3));
      await rig.settle();
      rig.calls[2].resolve({});
      rig.calls[1].resolve(CLOSE_CONNECTION);
      await rig.settle();
      rig.calls[0].resolve({});
      await rig.world.until(() => client.isClosed);
      expect(client.answered).toEqual([1]);
    }));
});

describe('ApiVersions', () => {
  test('above our maximum is answered in the first layout, and the client may try again', () =>
    withGateway({}, async (rig) => {
      const client = await rig.connect();
      const future = request(apiVersionsApi, 0, 1);
      future.writeInt16BE(99, 6);
      client.send(future, request(apiVersionsApi, 3, 2));
      await rig.settle();
      expect(client.frames[0].toString('hex')).toBe('00000001' + '0023' + '00000001' + '001200000004');
      const { apiKeys } = decodeResponse(apiVersionsApi, 3, client.frames[1]).response;
      expect(apiKeys.map((api) => Object.values(api).join(' '))).toEqual(['0 3 9', '1 4 12', '12 0 4', '18 0 4']);
    }));
});

describe('bad bytes close the connection, with one line in the log', () => {
  test.each([
    [/speaks HTTP/, Buffer.from('GET / HTTP/1.1\r\n\r\n')],
    [/speaks TLS/, Buffer.from('1603010200010001fc', 'hex')],
    [/request of 104857601 bytes/, Buffer.from('06400001', 'hex')],
    [/request of -1 bytes/, Buffer.from('ffffffff', 'hex')],
    [/request of 0 bytes/, Buffer.alloc(64)],
    [/API key 3 are not served/, request(metadataApi, 1, 9)],
    [/Heartbeat version 5 is not served/, request(heartbeatApi, 5, 9)],
    [/malformed message/, heartbeat(9).fill(0x7f, 18, 19)],
  ])('%s', (cause, bytes) =>
    withGateway({}, async (rig) => {
      const client = await rig.connect();
      client.send(heartbeat(1), bytes, heartbeat(2));
      await rig.world.until(() => client.isClosed, { timeoutMs: 100 });
      expect([client.answered, rig.logs()]).toEqual([[1], [expect.stringMatching(cause)]]);
    }),
  );

  test('a frame that is cut short', () =>
    withGateway({}, async (rig) => {
      const client = await rig.connect();
      client.send(produce(1, 1000).subarray(0, 500));
      client.socket.end();
      await rig.settle();
      expect(rig.logs()).toEqual([expect.stringMatching(/middle of a request/)]);
      expect([rig.calls, rig.metric('request_bytes'), rig.metric('connections')]).toEqual([[], 0, 0]);
    }));
});

describe('a client that leaves', () => {
  test('still has its pipelined requests run', () =>
    withGateway({}, async (rig) => {
      const client = await rig.connect();
      client.send(produce(1), produce(2));
      client.socket.end();
      for (const index of [0, 1]) {
        await rig.settle();
        expect(rig.calls[index].context.signal.aborted).toBe(false);
        rig.calls[index].resolve(NO_ANSWER);
      }
      await rig.settle();
      expect([rig.metric('connections'), rig.logs()]).toEqual([0, []]);
    }));

  test('ends its long poll', () =>
    withGateway({}, async (rig) => {
      rig.behave = (call) => abortable(call.promise, call.context.signal);
      const client = await rig.connect();
      client.send(fetch(1), fetch(2));
      await rig.settle();
      client.socket.destroy();
      await rig.settle();
      expect([rig.started(), rig.metric('connections'), rig.logs()]).toEqual([[1], 0, []]);
    }));
});

describe('life cycle', () => {
  test('a client that comes before the broker is served once it is attached', () =>
    withGateway({ attach: 'later' }, async (rig) => {
      const client = await rig.connect();
      client.send(heartbeat(1));
      await rig.settle();
      expect(client.answered).toEqual([]);
      rig.gateway.attach({ access: { onChange() {} }, authentication: { isRequired: false } });
      await rig.settle();
      expect(client.answered).toEqual([1]);
    }));

  test('stopping ends long polls and lets writes be acknowledged', () =>
    withGateway({}, async (rig) => {
      rig.behave = (call) => abortable(call.promise, call.context.signal).catch(() => ({}));
      const [producer, consumer] = [await rig.connect(), await rig.connect()];
      producer.send(produce(1));
      await rig.settle();
      consumer.send(fetch(2));
      await rig.settle();
      const stopped = rig.gateway.stop();
      await rig.settle();
      expect([consumer.answered, consumer.isClosed, producer.isClosed]).toEqual([[2], true, false]);
      rig.calls[0].resolve({});
      await stopped;
      expect([producer.answered, rig.logs()]).toEqual([[1], []]);
    }));

  test('stopping does not wait for ever', () =>
    withGateway({}, async (rig) => {
      (await rig.connect()).send(produce(1));
      await rig.settle();
      await rig.gateway.stop();
      expect(rig.calls[0].context.signal.aborted).toBe(true);
    }));
});

describe('errors', () => {
  test("a handler's failure becomes its refusal", () =>
    withGateway({}, async (rig) => {
      rig.behave = () => Promise.reject(invalid('UNKNOWN_MEMBER_ID', 'who?'));
      const client = await rig.connect();
      client.send(heartbeat(1));
      await rig.settle();
      expect(decodeResponse(heartbeatApi, 0, client.frames[0]).response.errorCode).toBe(25);
    }));

  test('a bug is fatal', () =>
    withGateway({}, async (rig) => {
      rig.server.onFatal = () => {};
      rig.behave = (call) => call.missing.field;
      (await rig.connect()).send(heartbeat(1));
      await rig.settle();
      expect(rig.server.fatalError).toBeInstanceOf(TypeError);
    }));

  test.each([
    [new WeirError('unknown-outcome', 'x'), 'REQUEST_TIMED_OUT'],
    [new WeirError('unknown-outcome', 'x', { code: 'INVALID_RECORD' }), 'REQUEST_TIMED_OUT'],
    [new WeirError('unknown-outcome', 'x', { code: 'COORDINATOR_NOT_AVAILABLE' }), 'COORDINATOR_NOT_AVAILABLE'],
    [corrupt('x'), 'KAFKA_STORAGE_ERROR'],
    [invalid('toString', 'x'), 'INVALID_REQUEST'],
  ])('case %# maps to the code that its kind allows', (error, name) => {
    expect(toKafkaError(error).errorCode).toBe(ErrorCode[name]);
  });
});
