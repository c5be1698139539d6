import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { GroupItem, GroupView } from '#gateway/http/console/shapes';
import { useApi } from '../api.ts';
import { UNKNOWN, count, duration } from '../format.ts';
import { useHistory } from '../history.ts';
import { Chart } from '../parts/chart.tsx';
import { Await, Badge, Card, Figures, Heading, Link, Meter, Notice } from '../parts/layout.tsx';
import { Table, usePages } from '../parts/table.tsx';
import { ResetOffsets } from './reset.tsx';

function State({ of: { state } }: { of: GroupItem }): JSX.Element {
  return <Badge tone={state === 'Stable' ? 'good' : state === 'Empty' ? 'plain' : 'warn'}>{state}</Badge>;
}

function skewOf({ stats }: GroupItem): string {
  return stats ? `${stats.skew.toFixed(1)}×` : UNKNOWN;
}

export function Groups(): JSX.Element {
  const groups = usePages<GroupItem>('groups', {}, 3000);
  return (
    <>
      <Heading title="Groups" />
      <Card>
        <Await on={groups}>
          {({ items }) => (
            <Table
              rows={items}
              empty="There are no consumer groups yet."
              columns={[
                ['Group', (row) => <Link to="groups" name={row.groupId} />],
                ['State', (row) => <State of={row} />],
                ['Type', (row) => row.type],
                ['Lag', (row) => count(row.stats?.lag), 'number'],
                ['Skew', skewOf, 'number'],
                ['Retention headroom', (row) => duration(row.stats?.retentionLeftMs), 'number'],
              ]}
            />
          )}
        </Await>
        {groups.pager}
      </Card>
    </>
  );
}

function Positions({ of: { stats, members } }: { of: GroupView }): JSX.Element {
  const readers = new Map(members.flatMap((m) => m.partitions.map((p) => [`${p.topic}/${p.partition}`, m.clientId])));
  const largest = stats.partitions.reduce((most, { lag }) => Math.max(most, lag), 0);
  return (
    <Card title="Offsets">
      <Table
        rows={stats.partitions}
        empty="The group has committed no offsets."
        columns={[
          ['Topic', (row) => <Link to="topics" name={row.topic} />],
          ['Partition', (row) => row.partition],
          ['Read by', (row) => readers.get(`${row.topic}/${row.partition}`) ?? UNKNOWN],
          ['Committed', (row) => count(row.committedOffset), 'number'],
          ['End', (row) => count(row.endOffset), 'number'],
          ['Lag', (row) => <Meter share={row.lag / largest}>{count(row.lag)}</Meter>],
        ]}
      />
    </Card>
  );
}

export function Group({ name }: { name: string }): JSX.Element {
  const loaded = useApi<GroupView>('group', { name }, 2000);
  const history = useHistory(loaded.data, ({ stats }) => ({ lag: stats.lag }));
  const [reset, setReset] = useState<'asking' | 'done'>();
  const { data } = loaded;
  const onDone = (): void => {
    setReset('done');
    loaded.reload();
  };
  return (
    <>
      <Heading title={name} about={data && `Group · ${data.type}`}>
        {data && <State of={data} />}
        <button disabled={!data?.stats.partitions.length} onClick={() => setReset('asking')}>
          Reset offsets…
        </button>
      </Heading>
      {reset === 'done' && <Notice tone="good">The offsets have been reset.</Notice>}
      <Await on={loaded}>
        {(group) => (
          <>
            <Figures
              of={{
                Lag: count(group.stats.lag),
                Skew: skewOf(group),
                'Retention headroom': duration(group.stats.retentionLeftMs),
                Members: count(group.members.length),
              }}
            />
            <Chart title="Lag" points={history} lines={{ lag: 'Records' }} />
            <Positions of={group} />
            <Card title="Members">
              <Table
                rows={group.members}
                empty="The group has no members."
                columns={[
                  ['Client', (row) => row.clientId],
                  ['Host', (row) => row.clientHost],
                  ['Member id', (row) => <code>{row.memberId}</code>],
                  ['Partitions', (row) => count(row.partitions.length), 'number'],
                ]}
              />
            </Card>
            {reset === 'asking' && <ResetOffsets group={group} onDone={onDone} onClose={() => setReset(undefined)} />}
          </>
        )}
      </Await>
    </>
  );
}
