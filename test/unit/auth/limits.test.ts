import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Meters, quotaIdOf } from '#broker/auth/meters';
import { limitConnections } from '#runtime/node/connection-limit';
import { heartbeat, produce, withGateway } from '../kafka-gateway/rig.ts';

describe('a Kafka connection', () => {
  test('that does not log in is closed in time, or at once if it claims much', () =>
    withGateway({ attach: 'later' }, async (rig) => {
      rig.gateway.attach({ access: { onChange() {} }, authentication: { isRequired: true, mechanisms: ['PLAIN'] } });
      const [silent, large] = [await rig.connect(), await rig.connect()];
      large.send(produce(1, 100_000).subarray(0, 100));
      await rig.world.sleep(9000);
      expect([silent.isClosed, large.isClosed]).toEqual([false, true]);
      await rig.world.sleep(3000);
      expect([silent.isClosed, rig.calls]).toEqual([true, []]);
    }));

  test('past the limit of its address is closed, until another has left', () =>
    withGateway({ limits: { connectionsPerAddress: 2 } }, async (rig) => {
      const clients = [await rig.connect(), await rig.connect(), await rig.connect()];
      await rig.settle();
      expect(clients.map(({ isClosed }) => isClosed)).toEqual([false, false, true]);
      clients[0].socket.destroy();
      await rig.settle();
      const next = await rig.connect();
      next.send(heartbeat(1));
      await rig.settle();
      expect(next.answered).toEqual([1]);
    }));
});

test("Node's servers get only so many connections of one address", async () => {
  const server = createServer((socket) => socket.resume().write('hello'));
  limitConnections(server, { total: 10, perAddress: 1 });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const greeted = () =>
    new Promise((resolve) => {
      const socket = connect(server.address().port, '127.0.0.1');
      socket.once('data', () => resolve(socket)).once('close', () => resolve(undefined));
      onTestFinished(() => void socket.destroy());
    });
  const first = await greeted();
  expect(await greeted()).toBeUndefined();
  first.end();
  await expect.poll(greeted).toBeDefined();
});

describe('quotas', () => {
  function metersOf(quotas) {
    const clock = { nowMs: 0, monotonicMs: () => clock.nowMs };
    const rows = new Map(quotas.map(([entity, rate]) => [quotaIdOf(entity), { rates: { producer_byte_rate: rate } }]));
    return { clock, rows, meters: new Meters({ clock, metrics: { counter() {} } }, { view: { quotas: rows } }) };
  }
  const payer = (user, clientId) => ({ name: `User:${user}`, clientId });

  test("apply in Kafka's order", () => {
    const order = [
      ...[{ user: 'alice', clientId: 'app' }, { user: 'alice', clientId: null }, { user: 'alice' }],
      ...[{ user: null, clientId: 'app' }, { user: null, clientId: null }, { user: null }],
      ...[{ clientId: 'app' }, { clientId: null }],
    ];
    const { meters, rows } = metersOf(order.map((entity, index) => [entity, index + 1]));
    for (const [index, entity] of order.entries()) {
      expect(meters.rateOf(payer('alice', 'app'), 'produce')).toBe(index + 1);
      expect(meters.rateOf(payer('alice', 'app'), 'fetch')).toBe(Infinity);
      rows.delete(quotaIdOf(entity));
    }
  });

  test("are shared by a user's clients, and a default gives each user its own", () => {
    const { meters } = metersOf([[{ user: null }, 1000]]);
    const pauses = [payer('alice', 'a'), payer('alice', 'b'), payer('bob', 'a')].map((each) =>
      meters.charge(each, 'produce', 1500),
    );
    expect(pauses).toEqual([500, 2000, 500]);
  });

  test('hold a client that pauses as told to its rate, with one second to start on', () => {
    const { meters, clock } = metersOf([[{ user: 'alice' }, 1000]]);
    for (let sent = 0; sent < 100_000; sent += 250) clock.nowMs += meters.charge(payer('alice'), 'produce', 250);
    expect(clock.nowMs).toBe(99_000);
  });
});
