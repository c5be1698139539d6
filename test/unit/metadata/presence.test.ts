import { expect, test } from 'vitest';
import { joinPresence } from '#metadata/etcd/presence';
import { etcdWorld } from '../../support/metadata.ts';

const LEASE_MS = 2000;

/** Runs with three members, which joined in the order 7, 3, 5. */
function withThree(name, body) {
  test(name, () => {
    const { world, etcd, start } = etcdWorld();
    return world.run(async () => {
      const members = [];
      for (const incarnationId of [7, 3, 5]) {
        const parts = start(`host${incarnationId}`);
        members.push(
          Object.assign(await joinPresence({ ...parts, incarnationId, leaseMs: LEASE_MS }), { process: parts.process }),
        );
      }
      await world.sleep(1000);
      await body({ world, etcd }, ...members);
    });
  });
}

withThree('all agree on who is alive, the oldest is controller, and nothing stirs', async ({ world }, ...members) => {
  const since = members.map((member) => member.steadySinceMs);
  members[0].onChange(() => expect.fail('a change was reported'));
  await world.sleep(60_000);
  for (const [at, member] of members.entries()) {
    expect([[...member.alive()], member.controller(), member.steadySinceMs]).toEqual([[7, 3, 5], 7, since[at]]);
    expect(member.steadySinceMs).toBeLessThan(1000);
    expect(world.elapsedMs - member.heardAtMs).toBeLessThan(600);
  }
});

withThree(
  'a dead member is seen gone within a lease and a little, even through a hung watch',
  async ({ world, etcd }, a, b) => {
    let heard = 0;
    b.onChange(() => heard++);
    etcd.hangWatches();
    a.process.crash();
    await world.until(() => b.controller() === 3, { timeoutMs: LEASE_MS + 550 });
    expect([[...b.alive()], heard]).toEqual([[3, 5], 1]);
  },
);

withThree(
  'a member that leaves is seen gone at once, and can leave while etcd is down',
  async ({ world, etcd }, a, b, c) => {
    await a.leave();
    await world.until(() => !b.alive().has(7), { timeoutMs: 50 });
    etcd.down = true;
    await c.leave();
    expect(c.steadySinceMs).toBeUndefined();
  },
);

withThree(
  'a member that wakes from a pause does not trust its view, and joins again as the youngest',
  async ({ world }, a, b) => {
    a.process.pause();
    await world.sleep(5000);
    expect([...b.alive()]).toEqual([3, 5]);
    const wokeAtMs = world.elapsedMs;
    a.process.resume();
    expect(a.steadySinceMs).toBeUndefined();
    await world.until(() => a.steadySinceMs !== undefined, { timeoutMs: 1500 });
    expect([[...a.alive()], a.steadySinceMs > wokeAtMs]).toEqual([[3, 5, 7], true]);
  },
);

withThree('an outage of etcd breaks contact and costs nobody a lease', async ({ world, etcd }, a) => {
  etcd.down = true;
  await world.sleep(30_000);
  expect(a.steadySinceMs).toBeUndefined();
  expect(world.elapsedMs - a.heardAtMs).toBeGreaterThan(30_000);
  etcd.down = false;
  await world.sleep(5000);
  expect([[...a.alive()], a.steadySinceMs > 30_000]).toEqual([[7, 3, 5], true]);
});

withThree('all come back after etcd has lost everything', async ({ world, etcd }, ...members) => {
  etcd.wipe();
  await world.sleep(2000);
  expect(members.map((member) => [member.alive().size, member.steadySinceMs > 1000])).toEqual(Array(3).fill([3, true]));
  expect(new Set(members.map((member) => member.controller())).size).toBe(1);
});
