import { execFileSync } from 'node:child_process';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { connect } from '#client/index';
import { freePort } from '#cli/programs/ports';
import type { Drill } from '../../drills/drill.ts';
import { Payloads } from '../../drills/load/payload.ts';
import { GROUP, TRIMMED } from '../../drills/migration/applications.ts';
import { statusOf } from '../../drills/target.ts';
import { ADMIN, AUTH_ARGS } from '../support/auth.ts';
import { IS_FULL, runWeir } from '../support/cluster.ts';
import { drillOf, expectPassed, missesOf } from '../support/drills.ts';
import { describeWith } from '../support/programs-suite.ts';
import { lastWords, runningWeir, scratchFolder } from '../support/system.ts';
import { WEIR_COMMAND } from '../support/weir.ts';

const SLOW = { timeout: 900_000 };
const TOOLS = { WEIR_TOOLS_DIR: process.env.WEIR_TOOLS_DIR ?? fileURLToPath(new URL('../../.tools', import.meta.url)) };

const readJson = (folder: string, name: string) => JSON.parse(readFileSync(join(folder, `${name}.json`), 'utf8'));

async function ownBroker(args = [], login = {}) {
  const weir = await runningWeir({ args });
  const server = `127.0.0.1:${weir.ports.grpc}`;
  return { weir, server, client: connect(server, login) };
}

describe("against the user's cluster", () => {
  test('watch logs in, checks every record, writes both reports, and leaves no topic behind', async () => {
    const [{ server, client }, out] = [await ownBroker(AUTH_ARGS, ADMIN), await scratchFolder()];
    const { code, stdout, stderr } = await runWeir(['drill', 'watch', '--quick', '--server', server, '--out', out], {
      WEIR_USER: ADMIN.username,
      WEIR_PASSWORD: ADMIN.password,
    });
    expect(code, stdout + stderr).toBe(0);
    expect(stdout).toContain('Drill watch: passed.');
    const result = readJson(out, 'watch');
    expectPassed(result);
    expect(result.figures.records.value).toBeGreaterThan(0);
    expect(readFileSync(join(out, 'watch.html'), 'utf8')).toMatch(/Ack latency.*<svg.*Lag.*<svg/s);
    expect((await client.topics.list()).filter(({ name }) => name.startsWith('weir-drill-'))).toEqual([]);
    await client.close();
  });

  test('watch finds a doubled record, and gives its verdict when it is interrupted', async () => {
    const [{ server, client }, stop] = [await ownBroker(), new AbortController()];
    const result = await drillOf(
      'watch',
      { server: [server], duration: 600_000, signal: stop.signal },
      async (line, drill) => {
        if (!line.startsWith('Watching')) return;
        await client.publish(drill.nameFor('load'), { ...new Payloads(1024).record(0, 0), partition: 0 });
        stop.abort();
      },
    );
    expect(result.verdict).toBe('failed');
    expect(missesOf(result)).toMatchObject([
      { name: expect.stringContaining('doubled'), evidence: expect.stringContaining('0/0 out of turn') },
    ]);
    await client.close();
  });

  test('a cluster that cannot be reached is neither a pass nor a miss', async () => {
    const server = `127.0.0.1:${await freePort()}`;
    const { code, stdout } = await runWeir(['drill', 'watch', '--server', server, '--out', await scratchFolder()]);
    expect({ code, stdout }).toEqual({
      code: 2,
      stdout: expect.stringContaining('not run, because cannot reach a broker'),
    });
  });

  test('a drill that kills takes no --server', async () => {
    expect(lastWords(await runWeir(['drill', 'failover', '--server', '127.0.0.1:1']))).toContain(
      "unknown option '--server'",
    );
  });

  test.runIf(IS_FULL)('the others that kill nothing run there too, and clean up', SLOW, async () => {
    const { weir, server, client } = await ownBroker();
    const metrics = [`http://127.0.0.1:${weir.ports.http}/metrics`];
    expect(await drillOf('cost', { server: [server] })).toMatchObject({
      verdict: 'not run',
      reason: expect.stringContaining('--metrics'),
    });
    expectPassed(await drillOf('cost', { server: [server], metrics }));
    for (const name of ['replay', 'workers', 'compatibility']) expectPassed(await drillOf(name, { server: [server] }));
    expect([await client.topics.list(), await client.queues.list(), await client.groups.list()]).toEqual([[], [], []]);
    await client.close();
  });
});

await describeWith(['minio', 'etcd'], 'on a local cluster', () => {
  // The two that are skipped have test files of their own.
  test('every quick drill passes, and the page of gates says what was not run', SLOW, async () => {
    const out = await scratchFolder();
    const { code, stdout, stderr } = await runWeir(
      ['drill', 'all', '--quick', '--skip', 'governance,migration', '--out', out],
      TOOLS,
    );
    const { gates } = readJson(out, 'all');
    expect(
      gates.map(({ gate, verdict }) => `${gate}: ${verdict}`),
      stdout + stderr,
    ).toEqual([
      ...['compatibility: passed', 'replay: passed', 'ordering: passed', 'cost: passed'],
      ...['governance: not run', 'migration: not run'],
    ]);
    expect(code).toBe(2);
    for (const { drill } of gates.slice(0, 4).flatMap(({ drills }) => drills)) expectPassed(readJson(out, drill));
    expect(readJson(out, 'replay').checks).toContainEqual(
      expect.objectContaining({ name: expect.stringMatching(/p99/), outcome: 'unjudged' }),
    );
    expect(readFileSync(join(out, 'failover.html'), 'utf8')).toMatch(/<g class="fault"><title>Broker \d.* is killed/);
    expect(readFileSync(join(out, 'all.html'), 'utf8')).toContain('<a href="disaster.html">');
  });

  /** The drill stands still meanwhile, so the harm is done at just that step. */
  function command({ clusters: [cluster] }: Drill, ...args: string[]) {
    const password = cluster.env.WEIR_ADMIN_PASSWORD;
    const env = { ...process.env, ...(password && { WEIR_USER: 'admin', WEIR_PASSWORD: password }) };
    execFileSync(process.execPath, [WEIR_COMMAND, ...args, '--server', cluster.servers.at(-1)], { env });
  }
  const deleteSegments = ({ clusters }: Drill) =>
    rmSync(join(clusters[0].minio.server.dataDir, 'weir/segments'), { recursive: true, maxRetries: 5 });

  // This drill's bucket is behind a proxy in the test's process, which must keep running.
  const setDurability = (purpose: string, durability: string) => (drill: Drill) =>
    drill.connect(drill.clusters[0]).topics.configure(drill.nameFor(purpose), { 'weir.durability': durability });

  const letStrangerWrite = (drill: Drill) =>
    command(drill, 'acl', 'add', 'stranger', '--allow', 'write', '--topic', 'invoices');

  const moveGroup = (to: string) => (drill: Drill) =>
    command(drill, 'group', 'reset', GROUP, '--topic', TRIMMED, '--to', to);

  async function destroyEveryCopy(drill: Drill) {
    const [cluster] = drill.clusters;
    await Promise.all(cluster.all.map(({ nodeId }) => cluster.destroy(nodeId)));
    await Promise.all([cluster.add(4), cluster.add(5)]);
    await drill.until('the loss to be accepted', async () => {
      await cluster.weir('cluster', 'recover', '--accept-loss');
      return (await statusOf(cluster)).brokers.every(({ nodeId }) => nodeId > 3 || cluster.broker(nodeId).server.pid);
    });
  }

  const BREAKAGES: [drill: string, harm: string, step: RegExp, (drill: Drill) => unknown, miss: RegExp][] = [
    ['replay', 'segments are deleted', /^Warming up/, deleteSegments, /replay gives every record/],
    ['failover', 'both copies are destroyed', /is killed/, destroyEveryCopy, /No acknowledged record is lost/],
    [
      'scale',
      'records are trimmed',
      /^Checking/,
      (drill) => command(drill, 'topic', 'trim', drill.nameFor('load'), '--before', '0:1'),
      /No acknowledged record is lost/,
    ],
    [
      'outage',
      'the bucket comes back without its segments',
      /^Replacing/,
      deleteSegments,
      /No acknowledged record is lost/,
    ],
    ['disaster', 'the segments go too', /^Starting an empty etcd/, deleteSegments, /No acknowledged record is lost/],
    [
      'workers',
      'the queue is purged',
      /^Every worker is killed/,
      (drill) => command(drill, 'queue', 'purge', drill.nameFor('queue')),
      /Every job is done/,
    ],
    ['cost', 'an object topic is mirrored', /^Measuring object/, setDurability('object', 'wal'), /next to none/],
    ['cost', 'a wal topic goes without a mirror', /^Measuring wal/, setDurability('wal', 'object'), /send one copy/],
    ['governance', 'a stranger is let in', /^Trying what no ACL/, letStrangerWrite, /What no ACL allows is denied/],
    ['migration', 'the group skips its backlog', /^Cut over/, moveGroup('latest'), /On Weir, no record is lost/],
    ['migration', 'the group is rewound', /^Cut over/, moveGroup('earliest'), /No record is processed twice/],
    [
      'compatibility',
      'a record is dropped',
      /^Consuming/,
      (drill) => command(drill, 'topic', 'trim', drill.nameFor('kafka'), '--before', '0:1'),
      /each record once/,
    ],
  ];

  for (const [name, what, step, harm, miss] of BREAKAGES) {
    test.runIf(IS_FULL)(`${name} fails if ${what}`, SLOW, async () => {
      let harming: unknown;
      // A missing segment is retried until the time is up.
      const options =
        harm === deleteSegments || name === 'migration'
          ? { timeout: 25_000 }
          : name === 'cost'
            ? { duration: 5000 }
            : {};
      const result = await drillOf(name, options, (line, drill) => step.test(line) && (harming = harm(drill)));
      await harming;
      expect(result.verdict).toBe('failed');
      expect(missesOf(result)).toContainEqual(expect.objectContaining({ name: expect.stringMatching(miss) }));
    });
  }
});
