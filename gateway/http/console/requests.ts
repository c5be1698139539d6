/** What the console's routes read from a request. Names travel in the query, since a browser would drop a path's `..`. */
import { HttpError } from '../errors.ts';
import { type HttpRequest, type Route, jsonReply } from '../routes.ts';

export const PAGE_SIZE = 50;

export function required({ query }: HttpRequest, name: string): string {
  const text = query.get(name);
  if (text === null) throw new HttpError(400, `the parameter "${name}" is missing`);
  return text;
}

export function wholeNumber({ query }: HttpRequest, name: string): number | undefined {
  const text = query.get(name);
  if (text === null) return undefined;
  if (/^\d+$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new HttpError(400, `the parameter "${name}" must be a whole number`);
}

/** The page of `sorted` that the parameters `after` and `search` ask for. */
export function pageOf<Item extends { name: string }>(
  sorted: readonly Item[],
  { query }: HttpRequest,
): { items: Item[]; next: string | null } {
  const [after, search] = [query.get('after') ?? '', query.get('search')?.toLowerCase() ?? ''];
  const found = sorted.filter(({ name }) => name > after && name.toLowerCase().includes(search));
  return { items: found.slice(0, PAGE_SIZE), next: found.length > PAGE_SIZE ? found[PAGE_SIZE - 1]!.name : null };
}

export function get(path: string, answer: (request: HttpRequest) => Promise<unknown>): Route {
  return { method: 'GET', path, handle: async (request) => jsonReply(await answer(request)) };
}

/** No form can send this content type, and no other site's script may without a preflight, which is never granted. */
export function post(
  path: string,
  act: (request: HttpRequest, body: Record<string, unknown>) => Promise<unknown>,
): Route {
  return {
    method: 'POST',
    path,
    async handle(request) {
      if (!/^application\/json\s*(;|$)/i.test(request.headers['content-type'] ?? '')) {
        throw new HttpError(415, 'the content type must be application/json');
      }
      const body = await request.json();
      if (typeof body !== 'object' || body === null || Array.isArray(body)) {
        throw new HttpError(400, 'the body must be a JSON object');
      }
      return jsonReply(await act(request, body as Record<string, unknown>));
    },
  };
}
