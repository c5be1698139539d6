import type { JSX } from 'preact';
import type { ClusterView, PulseView } from '#gateway/http/console/shapes';
import { type Loaded, useApi } from '../api.ts';
import { UNKNOWN, bytes, count, counted, duration } from '../format.ts';
import type { Point, Traffic } from '../history.ts';
import { Chart } from '../parts/chart.tsx';
import { Await, Badge, Card, Heading, Link, Meter, Notice, Problem, type Tone } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';

const STATE_TONES: Record<string, Tone> = { serving: 'good', draining: 'warn', drained: 'plain' };

function isHealthy({ etcdProblem, bucketProblem, unavailableCount, brokers }: ClusterView): boolean {
  return !etcdProblem && !bucketProblem && unavailableCount === 0 && brokers.every(({ state }) => state in STATE_TONES);
}

function Troubles({ cluster }: { cluster: ClusterView }): JSX.Element {
  const { bucketProblem, etcdProblem, unavailable, unavailableCount } = cluster;
  return (
    <>
      {bucketProblem && (
        <Notice tone="bad" title="The bucket cannot be reached.">
          {bucketProblem}
        </Notice>
      )}
      {etcdProblem && (
        <Notice tone="bad" title="etcd cannot be reached.">
          {etcdProblem}
        </Notice>
      )}
      {unavailableCount > 0 && (
        <Card title={`Unavailable: ${count(unavailableCount)}`}>
          <Table
            rows={unavailable}
            columns={[
              ['Topic', ({ topic }) => (topic === null ? 'coordinator slot' : <Link to="topics" name={topic} />)],
              ['Partition', (row) => row.partition, 'number'],
              ['Cause', (row) => row.cause],
              ['What to do', (row) => row.next],
            ]}
          />
        </Card>
      )}
    </>
  );
}

function Brokers({ cluster, pulses }: { cluster: ClusterView; pulses: PulseView[] }): JSX.Element {
  const total = cluster.brokers.reduce((sum, { partitions }) => sum + partitions, 0);
  const rows = cluster.brokers.map((row) => ({ ...row, pulse: pulses.find(({ nodeId }) => nodeId === row.nodeId) }));
  return (
    <Card title="Brokers">
      <Table
        rows={rows}
        columns={[
          [
            'Broker',
            (row) => (
              <>
                <b>{row.nodeId}</b> {row.controller && cluster.mode === 'cluster' && <Badge>controller</Badge>}
              </>
            ),
          ],
          ['State', ({ state }) => <Badge tone={STATE_TONES[state] ?? 'bad'}>{state}</Badge>],
          ['Zone', (row) => row.zone ?? UNKNOWN],
          ['Kafka address', (row) => <code>{row.kafka}</code>],
          ['Mirror', (row) => (row.mirrorNodeId === null ? 'none' : `broker ${row.mirrorNodeId}`)],
          ['Partitions', (row) => <Meter share={row.partitions / total}>{count(row.partitions)}</Meter>],
          ['Slots', (row) => count(row.slots), 'number'],
          [
            'WAL',
            ({ pulse }) =>
              pulse ? (
                <Meter share={pulse.walUsedBytes / pulse.walSizeBytes}>{bytes(pulse.walUsedBytes)}</Meter>
              ) : (
                UNKNOWN
              ),
          ],
          ['Unflushed', ({ pulse }) => duration(pulse && pulse.unflushedAgeSeconds * 1000), 'number'],
        ]}
      />
    </Card>
  );
}

interface OverviewProps {
  pulse: Loaded<PulseView[]>;
  traffic: Point<keyof Traffic>[];
}

export function Overview({ pulse, traffic }: OverviewProps): JSX.Element {
  const cluster = useApi<ClusterView>('cluster', {}, 3000);
  const { data } = cluster;
  const about =
    data && `Cluster ${data.clusterId} · ${counted(data.brokers.length, 'broker')} · seen from broker ${data.nodeId}`;
  return (
    <>
      <Heading title="Overview" about={about}>
        {data &&
          !cluster.problem &&
          (isHealthy(data) ? <Badge tone="good">Healthy</Badge> : <Badge tone="bad">Needs attention</Badge>)}
      </Heading>
      <Await on={cluster}>
        {(status) => (
          <>
            {!cluster.problem && <Problem of={pulse.problem} />}
            <Troubles cluster={status} />
            <div class="columns">
              <Chart title="Records a second" points={traffic} lines={{ recordsIn: 'Written', recordsOut: 'Read' }} />
              <Chart
                title="Bytes a second"
                points={traffic}
                lines={{ bytesIn: 'Written', bytesOut: 'Read' }}
                format={bytes}
              />
              <Chart title="Lag of consumer groups" points={traffic} lines={{ groupLag: 'Records' }} />
              <Chart title="Backlog of queues" points={traffic} lines={{ queueReady: 'Ready' }} />
            </div>
            <Brokers cluster={status} pulses={pulse.data ?? []} />
          </>
        )}
      </Await>
    </>
  );
}
