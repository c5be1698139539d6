import { type JSX, render } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { PulseView } from '#gateway/http/console/shapes';
import { useApi } from './api.ts';
import { trafficOf, useHistory } from './history.ts';
import { Group, Groups } from './pages/groups.tsx';
import { Overview } from './pages/overview.tsx';
import { Queue, Queues } from './pages/queues.tsx';
import { Topic, Topics } from './pages/topics.tsx';

const SECTIONS = [
  { id: 'topics', title: 'Topics', List: Topics, One: Topic },
  { id: 'groups', title: 'Groups', List: Groups, One: Group },
  { id: 'queues', title: 'Queues', List: Queues, One: Queue },
];

/** A place is `#topics`, or `#topics?name=orders`. */
function usePlace(): { id: string; name: string | null } {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    addEventListener('hashchange', follow);
    follow();
    return () => removeEventListener('hashchange', follow);
  }, []);
  const [id = ''] = hash.slice(1).split('?', 1);
  return { id, name: new URLSearchParams(hash.slice(1 + id.length)).get('name') };
}

function Console(): JSX.Element {
  const { id, name } = usePlace();
  const section = SECTIONS.find((each) => each.id === id);
  const principal = useApi<{ name: string }>('principal').data?.name;
  // Asked here, so that the charts keep their past while another page is open.
  const pulse = useApi<PulseView[]>('pulse', {}, 1000);
  const traffic = useHistory(pulse.data, trafficOf);
  useEffect(() => void (document.title = `${name ?? section?.title ?? 'Overview'} · Weir`), [name, section]);
  return (
    <>
      <header class="bar">
        <a class="brand" href="#">
          <img src="icon.svg" alt="" width="26" height="26" /> Weir
        </a>
        <nav>
          <a href="#" aria-current={section ? undefined : 'page'}>
            Overview
          </a>
          {SECTIONS.map((each) => (
            <a href={`#${each.id}`} aria-current={each === section ? 'page' : undefined}>
              {each.title}
            </a>
          ))}
        </nav>
        {principal !== 'User:ANONYMOUS' && <span class="who">{principal}</span>}
      </header>
      <main key={`${id}?${name}`}>
        {!section ? (
          <Overview pulse={pulse} traffic={traffic} />
        ) : name === null ? (
          <section.List />
        ) : (
          <section.One name={name} />
        )}
      </main>
    </>
  );
}

render(<Console />, document.body);
