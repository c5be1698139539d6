import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { Logger } from '#runtime/log';
import type { Address, Listener } from '#runtime/network';
import { listenOn } from '#runtime/node/listen';
import { KiB } from '#runtime/sizes';
import { type Reply, type Route, textReply } from './routes.ts';

const MAX_CONNECTIONS = 1024;
const REQUEST_LIMITS = {
  maxHeaderSize: 16 * KiB,
  headersTimeout: 10_000,
  requestTimeout: 30_000,
  connectionsCheckingInterval: 1000,
};

function dispatch(routes: Route[], request: IncomingMessage, response: ServerResponse): Reply | Promise<Reply> {
  const [path] = (request.url ?? '').split('?', 1);
  const method = request.method === 'HEAD' ? 'GET' : request.method;
  const atPath = routes.filter((route) => route.path === path);
  if (atPath.length === 0) return textReply(404, `not found; try ${routes.map((route) => route.path).join(', ')}`);
  const route = atPath.find((candidate) => candidate.method === method);
  if (route) return route.handle(request);
  response.setHeader('allow', atPath.map((candidate) => candidate.method).join(', '));
  return textReply(405, 'method not allowed');
}

/** Serves a table of routes. Closing the listener also closes its connections. */
export async function serveHttp(address: Address, routes: Route[], log: Logger): Promise<Listener> {
  async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    let reply: Reply;
    try {
      reply = await dispatch(routes, request, response);
    } catch (error) {
      log.error({ err: error, url: request.url }, 'an HTTP request failed');
      reply = textReply(500, 'internal error; see the log');
    }
    response.writeHead(reply.status, {
      'content-type': reply.contentType,
      'content-length': Buffer.byteLength(reply.body),
      'cache-control': 'no-store',
      'x-content-type-options': 'nosniff',
    });
    response.end(reply.body);
  }

  const server = createServer(REQUEST_LIMITS, (request, response) => void answer(request, response));
  server.maxConnections = MAX_CONNECTIONS;
  return {
    address: await listenOn(server, address),
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
