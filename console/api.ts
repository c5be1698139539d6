/** Asking the broker, once or again and again. */
import { useEffect, useState } from 'preact/hooks';

export type Query = Record<string, string | number | undefined>;

/** Status 0 means that no answer came. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function withQuery(path: string, query: Query = {}): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  return given.length === 0 ? path : `${path}?${new URLSearchParams(given).toString()}`;
}

async function request<T>(path: string, init: RequestInit): Promise<T> {
  // Beside the page, so that a proxy may serve it under any path; without the user and password that its URL may hold.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, init).catch(() => {
    throw new Refusal(0, 'Check that it is running, and that you can reach it.');
  });
  const body: unknown = await response.json().catch(() => undefined);
  if (response.ok && body !== undefined) return body as T;
  throw new Refusal(
    response.status,
    (body as { message?: string } | undefined)?.message ?? 'The answer was unreadable.',
  );
}

export function post<T>(path: string, query: Query, body: object = {}): Promise<T> {
  const headers = { 'content-type': 'application/json' };
  return request(withQuery(path, query), { method: 'POST', headers, body: JSON.stringify(body) });
}

export interface Loaded<T> {
  /** The last answer. It stays through an outage, but not through a refusal. */
  data?: T;
  problem?: Refusal;
  reload: () => void;
}

/** Asks now, and then `everyMs` after each answer while the tab is in view. */
export function useApi<T>(path: string, query: Query = {}, everyMs?: number): Loaded<T> {
  const url = withQuery(path, query);
  const [state, setState] = useState<{ url: string; data?: T; problem?: Refusal }>({ url });
  const [round, setRound] = useState(0);
  useEffect(() => {
    const ended = new AbortController();
    const { signal } = ended;
    let timer: number | undefined;
    const askLater = (): void => {
      if (everyMs !== undefined) timer = setTimeout(() => (document.hidden ? askLater() : void ask()), everyMs);
    };
    async function ask(): Promise<void> {
      try {
        const data = await request<T>(url, { signal });
        if (signal.aborted) return;
        setState({ url, data });
      } catch (error) {
        if (signal.aborted) return;
        const problem = error as Refusal;
        const isOutage = problem.status === 0 || problem.status >= 500;
        setState((last) => ({ url, problem, data: isOutage && last.url === url ? last.data : undefined }));
        // Asking again would raise the browser's sign-in box again, and fill the audit log.
        if (problem.status === 401 || problem.status === 403) return;
      }
      askLater();
    }
    void ask();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [url, everyMs, round]);
  return { ...(state.url === url && state), reload: () => setRound((last) => last + 1) };
}
