import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { TopicItem, TopicView } from '#gateway/http/console/shapes';
import { useApi } from '../api.ts';
import { bytes, count, counted } from '../format.ts';
import { Await, Badge, Card, Heading, Link } from '../parts/layout.tsx';
import { Search, Table, usePages } from '../parts/table.tsx';
import { RecordBrowser } from './records.tsx';

function Configs({ of: { configs } }: { of: TopicItem }): JSX.Element {
  return (
    <span class="badges">
      {Object.entries(configs).map(([name, value]) => (
        <Badge>{`${name}=${value}`}</Badge>
      ))}
    </span>
  );
}

export function Topics(): JSX.Element {
  const [search, setSearch] = useState('');
  const topics = usePages<TopicItem>('topics', { search }, 3000);
  return (
    <>
      <Heading title="Topics">
        <Search onChange={setSearch} />
      </Heading>
      <Card>
        <Await on={topics}>
          {({ items }) => (
            <Table
              rows={items}
              empty={search ? 'No topic has that in its name.' : 'There are no topics yet. Try: weir topic create NAME'}
              columns={[
                [
                  'Topic',
                  ({ name, unavailable }) => (
                    <>
                      <Link to="topics" name={name} />{' '}
                      {unavailable > 0 && <Badge tone="bad">{unavailable} unavailable</Badge>}
                    </>
                  ),
                ],
                ['Configs', (row) => <Configs of={row} />],
                ['Partitions', (row) => count(row.partitions), 'number'],
                ['Offsets kept', (row) => count(row.offsets), 'number'],
                ['Size', (row) => bytes(row.sizeBytes), 'number'],
              ]}
            />
          )}
        </Await>
        {topics.pager}
      </Card>
    </>
  );
}

export function Topic({ name }: { name: string }): JSX.Element {
  const topic = useApi<TopicView>('topic', { name }, 3000);
  const summary = topic.data?.summary;
  const about = summary && `Topic · ${counted(summary.partitions, 'partition')} · ${bytes(summary.sizeBytes)}`;
  const broker = (nodeId: number | null): string => (nodeId === null ? 'none' : `broker ${nodeId}`);
  return (
    <>
      <Heading title={name} about={about}>
        {summary && <Configs of={summary} />}
      </Heading>
      <Await on={topic}>
        {({ partitions }) => (
          <>
            <RecordBrowser name={name} partitions={partitions} />
            <Card title="Partitions">
              <Table
                rows={partitions}
                columns={[
                  ['Partition', (row) => row.partition],
                  ['Owner', (row) => (row.extent ? broker(row.leaderNodeId) : <Badge tone="bad">unavailable</Badge>)],
                  ['Mirror', (row) => broker(row.mirrorNodeId)],
                  ['First offset', (row) => count(row.extent?.startOffset), 'number'],
                  ['End offset', (row) => count(row.extent?.endOffset), 'number'],
                  ['Size', (row) => bytes(row.extent?.sizeBytes), 'number'],
                ]}
              />
            </Card>
          </>
        )}
      </Await>
    </>
  );
}
