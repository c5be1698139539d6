import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { LetterView, QueueView } from '#gateway/http/console/shapes';
import { type Refusal, post, useApi } from '../api.ts';
import { count, counted, duration, time } from '../format.ts';
import { useHistory } from '../history.ts';
import { Chart } from '../parts/chart.tsx';
import { Dialog } from '../parts/dialog.tsx';
import { Await, Badge, Card, Figures, Heading, Link, Notice, Problem } from '../parts/layout.tsx';
import { RecordDetails } from '../parts/record.tsx';
import { type Column, Search, Table, usePages } from '../parts/table.tsx';

const FIGURES: Record<string, (queue: QueueView) => string> = {
  Ready: ({ stats }) => count(stats?.ready),
  'In flight': ({ stats }) => count(stats?.inFlight),
  Delayed: ({ stats }) => count(stats?.delayed),
  Oldest: ({ stats }) => duration(stats?.oldestAgeMs || null),
  Workers: ({ stats }) => count(stats?.workers),
  Acked: ({ stats }) => count(stats?.acked),
  'Dead-lettered': ({ stats }) => count(stats?.deadLettered),
};

/** Something that is asked about first. `run` gives the words for what it did. */
interface Question {
  title: string;
  text: string;
  verb: string;
  run: () => Promise<string>;
}

function State({ of: { paused, stats } }: { of: QueueView }): JSX.Element {
  if (!stats) return <Badge tone="bad">unavailable</Badge>;
  return paused ? <Badge tone="warn">paused</Badge> : <Badge tone="good">active</Badge>;
}

export function Queues(): JSX.Element {
  const [search, setSearch] = useState('');
  const queues = usePages<QueueView>('queues', { search }, 3000);
  return (
    <>
      <Heading title="Queues">
        <Search onChange={setSearch} />
      </Heading>
      <Card>
        <Await on={queues}>
          {({ items }) => (
            <Table
              rows={items}
              empty={
                search
                  ? 'No queue has that in its name.'
                  : 'There are no queues yet. Try: weir queue create NAME --topic TOPIC'
              }
              columns={[
                ['Queue', (row) => <Link to="queues" name={row.name} />],
                ['State', (row) => <State of={row} />],
                ['Topic', (row) => <Link to="topics" name={row.topic} />],
                ...Object.entries(FIGURES).map(([title, cell]): Column<QueueView> => [title, cell, 'number']),
              ]}
            />
          )}
        </Await>
        {queues.pager}
      </Card>
    </>
  );
}

function DeadLetters({ name, ask }: { name: string; ask: (question: Question) => void }): JSX.Element {
  const letters = usePages<LetterView>('queue/dead-letters', { name });
  const redrive = (id?: string): void =>
    ask({
      title: id === undefined ? 'Redrive every dead letter?' : `Redrive dead letter ${id}?`,
      text: `The workers of ${name} get ${id === undefined ? 'them' : 'it'} again, with a fresh count of attempts.`,
      verb: 'Redrive',
      async run() {
        const ids = id === undefined ? 'all' : [id];
        const { redriven } = await post<{ redriven: number }>('queue/redrive', { name }, { ids }).finally(
          letters.reload,
        );
        return `Redrove ${counted(redriven, 'dead letter')}.`;
      },
    });
  const actions = (
    <>
      <button onClick={letters.reload}>Refresh</button>
      <button disabled={!letters.data?.items.length} onClick={() => redrive()}>
        Redrive all…
      </button>
    </>
  );
  return (
    <Card title="Dead letters" actions={actions}>
      <Await on={letters}>
        {({ items, next }) => (
          <Table
            rows={items}
            keyOf={(row) => row.id}
            empty={next === null ? 'There are no dead letters.' : 'There are none on this page.'}
            columns={[
              ['Id', (row) => <code>{row.id}</code>, 'tight'],
              ['Given up at', (row) => time(row.deadAtMs), 'tight'],
              ['Attempts', (row) => count(row.attempts), 'number'],
              ['Last error', (row) => <span class="error">{row.lastError || row.reason}</span>],
              ['Record', (row) => <RecordDetails of={row} />, 'wide'],
              ['', (row) => <button onClick={() => redrive(row.id)}>Redrive…</button>, 'tight'],
            ]}
          />
        )}
      </Await>
      {letters.pager}
    </Card>
  );
}

export function Queue({ name }: { name: string }): JSX.Element {
  const loaded = useApi<QueueView>('queue', { name }, 2000);
  const history = useHistory(loaded.data, ({ stats }) => stats && { ready: stats.ready, inFlight: stats.inFlight });
  const [question, ask] = useState<Question>();
  const [outcome, setOutcome] = useState<{ done?: string; problem?: Refusal }>({});
  const finish = (done: string): void => {
    ask(undefined);
    setOutcome({ done });
    loaded.reload();
  };
  const pause: Question = {
    title: `Pause ${name}?`,
    text: 'No worker gets another record until the queue is resumed.',
    verb: 'Pause',
    run: () => post('queue/pause', { name }).then(() => 'Paused.'),
  };
  const purge: Question = {
    title: `Purge ${name}?`,
    text: 'Every unfinished record is dropped from this queue, leased and delayed ones too. Other readers of the topic keep them.',
    verb: 'Purge',
    run: async () => `Purged ${counted((await post<{ purged: number }>('queue/purge', { name })).purged, 'record')}.`,
  };
  const resume = (): void =>
    void post('queue/resume', { name }).then(
      () => finish('Resumed.'),
      (error: unknown) => setOutcome({ problem: error as Refusal }),
    );
  const { data } = loaded;
  const about = data && (
    <>
      Queue on <Link to="topics" name={data.topic} /> · {data.settings.mode} · lease of{' '}
      {duration(data.settings.leaseMs)} ·{' '}
      {data.settings.maxAttempts === 0 ? 'endless attempts' : counted(data.settings.maxAttempts, 'attempt')}
    </>
  );
  return (
    <>
      <Heading title={name} about={about}>
        {data && (
          <>
            <State of={data} />
            {data.paused ? (
              <button onClick={resume}>Resume</button>
            ) : (
              <button onClick={() => ask(pause)}>Pause…</button>
            )}
            <button onClick={() => ask(purge)}>Purge…</button>
          </>
        )}
      </Heading>
      {outcome.done && <Notice tone="good">{outcome.done}</Notice>}
      <Problem of={outcome.problem} />
      <Await on={loaded}>
        {(queue) => (
          <>
            {queue.stats?.warnings.map((warning) => (
              <Notice tone="warn">{warning}</Notice>
            ))}
            <Figures of={Object.fromEntries(Object.entries(FIGURES).map(([title, read]) => [title, read(queue)]))} />
            <Chart title="Backlog" points={history} lines={{ ready: 'Ready', inFlight: 'In flight' }} />
            <DeadLetters name={name} ask={ask} />
          </>
        )}
      </Await>
      {question && (
        <Dialog
          title={question.title}
          verb={question.verb}
          act={() => question.run().then(finish)}
          onClose={() => ask(undefined)}
        >
          <p>{question.text}</p>
        </Dialog>
      )}
    </>
  );
}
