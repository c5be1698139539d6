import type { Broker } from '#broker/create-broker';
import type { Subscription } from '#broker/queues/types';
import { isTransient } from '#runtime/errors';
import { HttpError } from '../errors.ts';
import type { HttpRequest, Route } from '../routes.ts';
import { contentsOf } from './contents.ts';
import { decoderFor } from './decoding.ts';
import { PAGE_SIZE, get, pageOf, post, required } from './requests.ts';
import type { LetterView, Page, QueueView } from './shapes.ts';

/** A page is also for finding out what is wrong, so it does not wait for a takeover. */
const STATS_TIMEOUT_MS = 3000;

/** Redriving everything has to be asked for by name, so that a lost field cannot do it. */
function idsOf(ids: unknown): string[] | undefined {
  if (ids === 'all') return undefined;
  if (Array.isArray(ids) && ids.length > 0 && ids.every((id) => typeof id === 'string')) return ids;
  throw new HttpError(400, '"ids" must be "all", or a list of the ids of dead letters');
}

export function queueRoutes(broker: Broker): Route[] {
  const { queues } = broker;

  async function withStats({ principal, signal }: HttpRequest, queue: Subscription): Promise<QueueView> {
    try {
      const stats = await queues.stats(principal, queue.name, { signal, timeoutMs: STATS_TIMEOUT_MS });
      const { ready, inFlight, delayed, oldestAgeMs, acked, retried, deadLettered, workers, warnings } = stats;
      return {
        ...queue,
        stats: { ready, inFlight, delayed, oldestAgeMs, acked, retried, deadLettered, workers, warnings },
      };
    } catch (error) {
      if (isTransient(error)) return queue;
      throw error;
    }
  }

  return [
    get('/api/queues', async (request): Promise<Page<QueueView>> => {
      const { items, next } = pageOf(await queues.list(request.principal, { signal: request.signal }), request);
      return { items: await Promise.all(items.map((queue) => withStats(request, queue))), next };
    }),
    get('/api/queue', async (request) => {
      const { principal, signal } = request;
      return withStats(request, await queues.describe(principal, required(request, 'name'), { signal }));
    }),
    get('/api/queue/dead-letters', async (request): Promise<Page<LetterView>> => {
      const { principal, query, signal } = request;
      const asked = { limit: PAGE_SIZE, pageToken: query.get('after') ?? undefined, signal };
      const { deadLetters, nextPageToken } = await queues.deadLetters(principal, required(request, 'name'), asked);
      const decode = decoderFor(broker, principal);
      const items: LetterView[] = [];
      for (const letter of deadLetters) {
        const { id, attempts, reason, lastError, deadAtMs } = letter;
        items.push({ id, attempts, reason, lastError, deadAtMs, ...(await contentsOf(letter, decode)) });
      }
      return { items, next: nextPageToken ?? null };
    }),
    post('/api/queue/redrive', (request, { ids }) =>
      queues.redrive(request.principal, required(request, 'name'), { ids: idsOf(ids), signal: request.signal }),
    ),
    ...(['pause', 'resume', 'purge'] as const).map((action) =>
      post(`/api/queue/${action}`, (request) =>
        queues[action](request.principal, required(request, 'name'), { signal: request.signal }),
      ),
    ),
  ];
}
