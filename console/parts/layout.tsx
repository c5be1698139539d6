import type { ComponentChildren, JSX } from 'preact';
import { type Loaded, type Refusal, withQuery } from '../api.ts';

interface Parent {
  children?: ComponentChildren;
}

export type Tone = 'good' | 'warn' | 'bad' | 'plain';

const PROBLEM_TITLES: Record<number, string> = {
  0: 'The broker does not answer.',
  401: 'You are not signed in (401). Reload the page to sign in.',
  403: 'You are not allowed to do this (403).',
  404: 'Not found.',
  503: 'Not available right now.',
};

export function Notice({ tone, title, children }: Parent & { tone: Tone; title?: string }): JSX.Element {
  return (
    <p class={`notice ${tone}`} role={tone === 'bad' ? 'alert' : 'status'}>
      {title && <strong>{title} </strong>}
      {children}
    </p>
  );
}

export function Problem({ of }: { of: Refusal | undefined }): JSX.Element | null {
  if (!of) return null;
  return (
    <Notice tone="bad" title={PROBLEM_TITLES[of.status]}>
      {of.message}
    </Notice>
  );
}

/** Shows an answer once there is one, and what stands in the way of the next. */
export function Await<T>({ on, children }: { on: Loaded<T>; children: (data: T) => ComponentChildren }): JSX.Element {
  return (
    <>
      <Problem of={on.problem} />
      {on.data === undefined ? !on.problem && <p class="empty">Loading…</p> : children(on.data)}
    </>
  );
}

export function Heading({
  title,
  about,
  children,
}: Parent & { title: string; about?: ComponentChildren }): JSX.Element {
  return (
    <div class="heading">
      <div>
        <h1>{title}</h1>
        {about && <p class="about">{about}</p>}
      </div>
      <div class="actions">{children}</div>
    </div>
  );
}

export function Card({
  title,
  actions,
  children,
}: Parent & { title?: string; actions?: ComponentChildren }): JSX.Element {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <header>
          <h2>{title}</h2>
          <div class="actions">{actions}</div>
        </header>
      )}
      {children}
    </section>
  );
}

export function Figures({ of }: { of: Record<string, string> }): JSX.Element {
  return (
    <dl class="figures">
      {Object.entries(of).map(([label, value]) => (
        <div class="card">
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Badge({ tone = 'plain', children }: Parent & { tone?: Tone }): JSX.Element {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Meter({ share, children }: Parent & { share: number }): JSX.Element {
  return (
    <span class="meter">
      <span class="track">
        <span style={{ width: `${Math.min(100, 100 * share || 0)}%` }} />
      </span>
      <span>{children}</span>
    </span>
  );
}

export function Link({ to, name }: { to: 'topics' | 'groups' | 'queues'; name: string }): JSX.Element {
  return <a href={withQuery(`#${to}`, { name })}>{name || '(no name)'}</a>;
}
