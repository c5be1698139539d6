import { setMaxListeners } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { Broker } from '#broker/create-broker';
import { retriable } from '#runtime/errors';
import type { Logger } from '#runtime/log';
import type { Address, Listener } from '#runtime/network';
import { limitConnections } from '#runtime/node/connection-limit';
import { listenOn } from '#runtime/node/listen';
import { certificateOf } from '#runtime/node/remote';
import type { ListenerTls } from '#runtime/node/tls';
import { KiB } from '#runtime/sizes';
import { BodyReader } from './body.ts';
import { HttpError, failureOf } from './errors.ts';
import { principalOf } from './principal.ts';
import { type Reply, type Route, type Section, matchPath, textReply } from './routes.ts';
import { SECTIONS } from './sections.ts';
import { checkSite } from './site-guard.ts';
import { VITALS, type Vitals } from './vitals.ts';

const MAX_CONNECTIONS = 1024;
const REQUEST_LIMITS = {
  maxHeaderSize: 16 * KiB,
  headersTimeout: 10_000,
  requestTimeout: 30_000,
  connectionsCheckingInterval: 1000,
};
const COMMON_HEADERS = {
  'cache-control': 'no-store',
  'content-security-policy': "default-src 'none'; frame-ancestors 'none'",
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'x-frame-options': 'DENY',
};

export interface HttpOptions {
  address: Address;
  vitals: Vitals;
  log: Logger;
  /** The public DNS names by which browsers reach this listener. */
  hostNames?: readonly string[];
  sections?: Section[];
  tls?: ListenerTls;
  connectionsPerAddress?: number;
}

export interface HttpGateway extends Listener {
  /** Until then, only the vitals are served. */
  attach(broker: Broker): void;
}

function notAllowed(methods: string[]): HttpError {
  return new HttpError(405, 'method not allowed', { allow: methods.join(', ') });
}

class Dispatcher {
  broker: Broker | undefined;
  private readonly bodies = new BodyReader();
  private readonly loaded = new Map<Section, Promise<Route[]>>();

  constructor(private readonly options: HttpOptions) {}

  async answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { vitals, log, sections = SECTIONS } = this.options;
    const [path = ''] = (request.url ?? '').split('?', 1);
    const method = request.method === 'HEAD' ? 'GET' : request.method;
    const vital = VITALS.get(path);
    const section = vital ? undefined : sections.find(({ prefix }) => `${path}/`.startsWith(`${prefix}/`));
    const gone = new AbortController();
    setMaxListeners(0, gone.signal);
    response.once('close', () => gone.abort(retriable('REQUEST_TIMED_OUT', 'the client has gone')));
    let reply: Reply;
    try {
      if (section) reply = await this.call(section, request, { method, path, signal: gone.signal });
      else if (!vital) throw new HttpError(404, 'not found');
      else if (method !== 'GET') throw notAllowed(['GET']);
      else reply = await vital(vitals);
    } catch (error) {
      const failure = failureOf(error);
      if (failure.status === 500) log.error({ err: error, path }, 'an HTTP request failed');
      reply = section?.refusal(failure) ?? textReply(failure.status, failure.message);
      if (error instanceof HttpError) reply.headers = { ...reply.headers, ...error.headers };
    }
    response.writeHead(reply.status, {
      ...COMMON_HEADERS,
      ...reply.headers,
      'content-type': reply.contentType,
      'content-length': Buffer.byteLength(reply.body),
    });
    response.end(reply.body);
  }

  private async call(
    section: Section,
    request: IncomingMessage,
    { method, path, signal }: { method: string | undefined; path: string; signal: AbortSignal },
  ): Promise<Reply> {
    const { headers, url = '' } = request;
    checkSite(headers, section, this.options.hostNames ?? []);
    if (!this.broker) throw new HttpError(503, 'the broker is starting');
    if (this.options.tls?.clientAuth === 'required' && !certificateOf(request.socket)) {
      throw new HttpError(401, 'this broker needs a client certificate');
    }
    const principal = await principalOf(request, this.broker);
    if (!this.loaded.has(section)) this.loaded.set(section, section.routes(this.broker));
    const others: string[] = [];
    for (const route of await this.loaded.get(section)!) {
      const params = matchPath(route.path, path);
      if (!params) continue;
      if (route.method === method) {
        const query = new URLSearchParams(url.slice(path.length));
        return route.handle({ principal, params, query, headers, signal, json: () => this.bodies.json(request) });
      }
      others.push(route.method);
    }
    throw others.length > 0 ? notAllowed(others) : new HttpError(404, 'not found');
  }
}

/** Serves the vitals and the sections. Closing the listener also closes its connections. */
export async function serveHttp(options: HttpOptions): Promise<HttpGateway> {
  const dispatcher = new Dispatcher(options);
  const server = options.tls?.keys.createHttpsServer(REQUEST_LIMITS) ?? createServer(REQUEST_LIMITS);
  server.on(
    'request',
    (request: IncomingMessage, response: ServerResponse) => void dispatcher.answer(request, response),
  );
  limitConnections(server, { total: MAX_CONNECTIONS, perAddress: options.connectionsPerAddress ?? MAX_CONNECTIONS });
  return {
    address: await listenOn(server, options.address),
    attach: (broker) => void (dispatcher.broker = broker),
    close: () =>
      new Promise((resolve) => {
        server.close(() => resolve());
        server.closeAllConnections();
      }),
  };
}
