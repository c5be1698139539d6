import { type Reply, textReply } from './routes.ts';

/** What probes and Prometheus ask of the process. */
export interface Vitals {
  phase(): 'starting' | 'ready' | 'stopping';
  scrape(): Promise<{ contentType: string; body: string }>;
}

/** The only paths that are served without a principal, and before there is a broker. */
export const VITALS = new Map<string, (vitals: Vitals) => Reply | Promise<Reply>>([
  ['/healthz', () => textReply(200, 'ok')],
  ['/readyz', (vitals) => textReply(vitals.phase() === 'ready' ? 200 : 503, vitals.phase())],
  ['/metrics', async (vitals) => ({ status: 200, ...(await vitals.scrape()) })],
]);
