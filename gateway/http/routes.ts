import type { IncomingMessage } from 'node:http';

export interface Reply {
  status: number;
  contentType: string;
  body: string | Buffer;
}

export interface Route {
  /** A `GET` route also serves `HEAD`. */
  method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  path: string;
  handle(request: IncomingMessage): Reply | Promise<Reply>;
}

export function textReply(status: number, line: string): Reply {
  return { status, contentType: 'text/plain; charset=utf-8', body: `${line}\n` };
}

/** What probes and Prometheus ask of the process. */
export interface Vitals {
  phase(): 'starting' | 'ready' | 'stopping';
  scrape(): Promise<{ contentType: string; body: string }>;
}

export function vitalRoutes(vitals: Vitals): Route[] {
  return [
    { method: 'GET', path: '/healthz', handle: () => textReply(200, 'ok') },
    { method: 'GET', path: '/readyz', handle: () => textReply(vitals.phase() === 'ready' ? 200 : 503, vitals.phase()) },
    { method: 'GET', path: '/metrics', handle: async () => ({ status: 200, ...(await vitals.scrape()) }) },
  ];
}
