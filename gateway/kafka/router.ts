import { readInt16 } from '#protocol/int64';
import { API_VERSIONS_KEY } from '#protocol/messages';
import { assert } from '#runtime/assert';
import { invalid } from '#runtime/errors';
import type { Sample } from '#runtime/metrics';
import type { Handler } from './handler.ts';
import { apiVersions, unknownApiVersions } from './requests/api-versions.ts';

interface Route {
  readonly handler: Handler;
  requests: number;
}

/** Finds the handler for a frame, and counts requests. */
export class Router {
  private readonly routes = new Map<number, Route>();

  constructor(handlers: readonly Handler[]) {
    for (const handler of [apiVersions(handlers), ...handlers]) {
      assert(!this.routes.has(handler.api.key), `${handler.api.name} has one handler`);
      this.routes.set(handler.api.key, { handler, requests: 0 });
    }
  }

  /** Throws an `invalid` error for an API or version that is not served: Kafka has no answer for those. */
  route(frame: Buffer): Handler {
    const key = readInt16(frame, 0);
    const version = readInt16(frame, 2);
    const route = this.routes.get(key);
    if (route === undefined) throw invalid('INVALID_REQUEST', `requests with API key ${key} are not served`);
    route.requests++;
    const { api, versions } = route.handler;
    if (version >= versions[0] && version <= versions[1]) return route.handler;
    if (key === API_VERSIONS_KEY) return unknownApiVersions;
    throw invalid('UNSUPPORTED_VERSION', `${api.name} version ${version} is not served, only ${versions.join(' to ')}`);
  }

  requestCounts(): Sample[] {
    return [...this.routes.values()].map((route) => ({
      labels: { api: route.handler.api.name },
      value: route.requests,
    }));
  }
}
