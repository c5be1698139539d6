/** The metrics of a real cluster, and the rules, the dashboard and the page that name them. */
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { clientOf, ensure, eventually, range, serverOf } from '../support/client.ts';
import { startCluster } from '../support/cluster.ts';
import { describeWith } from '../support/programs-suite.ts';
import { program } from '../support/programs.ts';
import { scratchFolder } from '../support/system.ts';

const pathOf = (name: string) => fileURLToPath(new URL(`../../${name}`, import.meta.url));
const read = (name: string) => readFileSync(pathOf(name), 'utf8');
const found = (text: string, pattern: RegExp) => [...new Set([...text.matchAll(pattern)].map((match) => match[1]))];

const DOCS = read('docs/monitoring.md');
const ALERTS = parse(read('helm/files/alerts.yaml')).groups.flatMap(({ rules }) => rules);
const TARGETS = JSON.parse(read('helm/files/dashboard.json')).panels.flatMap(({ targets = [] }) => targets);
const METRIC_NAMES = /\b((?:weir|process|nodejs)_[a-z_]+)/g;
/** Prometheus adds these. */
const TARGET_LABELS = ['job', 'instance', 'namespace'];

async function promtool(...args: string[]) {
  const {
    code = 0,
    stdout,
    stderr,
  } = await promisify(execFile)(await program('promtool'), args).catch((error) => error);
  expect(code, stdout + stderr).toBe(0);
}

/** Every series that a query selects exists, and every label that it groups by or prints is one of theirs. */
function expectAnswerable(query: string, text: string, lines: string[]) {
  const labels = new Set(TARGET_LABELS);
  const selectors = [...query.matchAll(/(\w+)\{(.*?)\}/g)];
  expect(found(query, METRIC_NAMES).filter((name) => !selectors.some((each) => each[1] === name))).toEqual([]);
  for (const [selector, name, matchers] of selectors.filter(([, name]) => name !== 'up')) {
    const wanted = matchers.split(', ').filter((each) => !TARGET_LABELS.includes(each.split('=')[0]));
    const line = lines.find((each) => each.split(/[{ ]/)[0] === name && wanted.every((label) => each.includes(label)));
    expect(line, selector).toBeDefined();
    for (const label of found(line, /(\w+)="/g)) labels.add(label);
  }
  const named = [...found(query, /(?:by|without) \((.*?)\)/g), ...found(text, /(?:\$labels\.|\{\{)(\w+)/g)];
  expect([...labels], query).toEqual(expect.arrayContaining(named.flatMap((each) => each.split(', '))));
}

test('every alert has its line in the runbook', () => {
  expect(found(DOCS, /^\| `(Weir\w+)` \|.+\|.+\|$/gm)).toEqual(ALERTS.map(({ alert }) => alert));
});

await describeWith(['promtool'], "by Prometheus's own tool", () => {
  test('each alert fires on its fault, and none on a healthy cluster', async () => {
    await promtool('check', 'rules', pathOf('helm/files/alerts.yaml'));
    /** For each alert, the series that raise it: as they are in health, and with the fault. One value a minute. */
    const cases = {
      WeirBrokerDown: [['up', '1x60', '0x60']],
      WeirNoBrokers: [['up', '1x60', '0x60']],
      WeirPartitionsUnavailable: [['weir_unavailable_partitions', '0x58 3 0', '3x60']],
      WeirMirrorDown: [
        ['weir_mirror_up', '0x60', '0x60'],
        ['weir_brokers', '1x60', '3x60'],
      ],
      WeirFlushStalled: [['weir_unflushed_age_seconds', '2x60', '0+60x60']],
      WeirWalFilling: [
        ['weir_wal_used_bytes', '10x60', '80x60'],
        ['weir_wal_size_bytes', '100x60', '100x60'],
      ],
      WeirWritesHeld: [['weir_wal_held_writes', '0x60', '4x60']],
      WeirBucketFailing: [
        ['weir_bucket_failures_total operation="put"', '0+1x60', '0+50x60'],
        ['weir_bucket_requests_total operation="put"', '0+99x60', '0+99x60'],
      ],
      WeirSegmentsUnreadable: [['weir_segments state="unreadable"', '0x60', '1x60']],
      WeirAcksSlow: ['1', '5', '+Inf'].map((le) => [
        `weir_ack_seconds_bucket le="${le}"`,
        '0+99x60',
        le === '1' ? '0+50x60' : '0+99x60',
      ]),
      WeirBrokerBusy: [['weir_event_loop_busy_seconds_total', '0+30x60', '0+59x60']],
      WeirGroupFallingBehind: [['weir_group_lag_records group="g"', '900000-1000x60', '0+1000x60']],
      WeirGroupNearRetention: [['weir_group_retention_headroom_seconds group="g"', '600x60', '5000-60x60']],
      WeirQueueStale: [
        ['weir_queue_oldest_age_seconds subscription="s"', '0+60x60', '0+60x60'],
        ['weir_queue_ready_records subscription="s"', '0x60', '9x60'],
      ],
      // In health, a partition and its counts are away for a moment, ten minutes before.
      WeirDeadLetters: [['weir_queue_dead_lettered_total subscription="s"', '7x45 3x4 7x10', '7x55 8x5']],
      WeirQueueLostRecords: [['weir_queue_lost_total subscription="s"', '7x60', '0x55 8x5']],
    };
    const tests = [[], ALERTS].map((firing, world) => ({
      interval: '1m',
      input_series: ALERTS.flatMap(({ alert }) =>
        cases[alert].map(([series, ...values]) => {
          const [name, ...labels] = series.split(' ');
          return {
            series: `${name}{${['job="weir"', `instance="${alert}"`, ...labels].join()}}`,
            values: values[world],
          };
        }),
      ),
      promql_expr_test: [
        {
          expr: 'max by (alertname) (ALERTS{alertstate="firing"})',
          eval_time: '60m',
          exp_samples: firing.map(({ alert }) => ({ labels: `{alertname="${alert}"}`, value: 1 })),
        },
      ],
    }));
    const file = join(await scratchFolder(), 'tests.yaml');
    await writeFile(file, JSON.stringify({ rule_files: [pathOf('helm/files/alerts.yaml')], tests }));
    await promtool('test', 'rules', file);
  });

  test("the dashboard's queries parse", async () => {
    const rules = TARGETS.map(({ expr }, n) => ({
      record: `panel:${n}`,
      expr: expr.replaceAll('$__rate_interval', '1m'),
    }));
    const file = join(await scratchFolder(), 'rules.yaml');
    await writeFile(file, JSON.stringify({ groups: [{ name: 'dashboard', rules }] }));
    await promtool('check', 'rules', file);
  });
});

await describeWith(['minio', 'etcd'], 'a cluster', () => {
  test('exposes true figures: all that the docs list, and all that the rules and the dashboard use', async () => {
    const cluster = await startCluster({ brokers: 2, etcdMembers: 1 });
    const client = clientOf(serverOf(cluster.running[0]));
    const hourMs = 3_600_000;
    await ensure(() => client.topics.create('orders', { partitions: 2, configs: { 'retention.ms': `${2 * hourMs}` } }));
    await ensure(() => client.queues.create('mail', { topic: 'orders' }));
    await cluster.spread('orders');
    const timestamp = Date.now() - hourMs;
    const records = range(40).map((n) => ({ partition: n < 30 ? 0 : 1, value: 'x'.repeat(1000), timestamp }));
    await client.producer('orders').sendAll(records);
    await client.groups.reset('a "b"', { topic: 'orders', to: 'earliest' });

    const scrape = async () => {
      const texts = await Promise.all(
        cluster.running.map(async (weir) => (await fetch(`${weir.httpUrl}/metrics`)).text()),
      );
      return texts.join('\n').split('\n');
    };
    const valuesOf = (lines, series) =>
      lines.filter((line) => line.startsWith(`${series} `)).map((line) => Number(line.split(' ').at(-1)));
    const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);
    const group = '{group="a \\"b\\""}';
    const lines = await eventually(async () => {
      const scraped = await scrape();
      expect(valuesOf(scraped, `weir_group_lag_records${group}`)).toEqual([40]);
      expect(sumOf(valuesOf(scraped, 'weir_queue_ready_records{subscription="mail"}'))).toBe(40);
      return scraped;
    });
    expect(valuesOf(lines, `weir_group_skew_ratio${group}`)).toEqual([1.5]);
    const [headroom] = valuesOf(lines, `weir_group_retention_headroom_seconds${group}`);
    expect(headroom).toBeLessThanOrEqual(3600);
    expect(headroom).toBeGreaterThanOrEqual((timestamp + 2 * hourMs - Date.now()) / 1000);
    expect(valuesOf(lines, 'weir_brokers')).toEqual([2, 2]);
    expect(valuesOf(lines, 'weir_unavailable_partitions')).toEqual([0, 0]);
    expect(sumOf(valuesOf(lines, 'weir_partitions')), 'with the dead letters').toBeGreaterThanOrEqual(3);
    expect(sumOf(valuesOf(lines, 'weir_forwarded_bytes_total{zone="other"}'))).toBeGreaterThan(10_000);
    expect(valuesOf(lines, 'weir_forwarded_bytes_total{zone="same"}')).toEqual([0, 0]);

    for (const weir of cluster.running) {
      await eventually(async () => {
        const pulses = await (await fetch(`${weir.httpUrl}/api/pulse`)).json();
        const total = (field) => sumOf(pulses.map((pulse) => pulse[field]));
        expect([pulses.length, total('recordsIn'), total('groupLag'), total('queueReady')]).toEqual([2, 40, 40, 40]);
      });
    }

    const exposed = found(lines.join('\n'), /^# TYPE (\w+)/gm).sort();
    expect(found(DOCS.match(/^\| `(weir|process|nodejs)_.*?\|/gm).join(), METRIC_NAMES).sort()).toEqual(exposed);
    for (const { expr, annotations } of ALERTS) expectAnswerable(expr, annotations.summary, lines);
    for (const { expr, legendFormat } of TARGETS) expectAnswerable(expr, legendFormat, lines);
  });
});
