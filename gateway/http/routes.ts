import type { IncomingHttpHeaders } from 'node:http';
import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import type { Failure } from './errors.ts';

export interface Reply {
  status: number;
  contentType: string;
  body: string | Buffer;
  headers?: Record<string, string>;
}

export interface HttpRequest {
  readonly principal: Principal;
  /** The path's `:name` parts, decoded. */
  readonly params: Readonly<Record<string, string>>;
  readonly query: URLSearchParams;
  readonly headers: IncomingHttpHeaders;
  /** Aborts when the client goes away. */
  readonly signal: AbortSignal;
  /** The body as JSON, or undefined if there is none. Refuses one that is too large, too deep or not JSON. */
  json(): Promise<unknown>;
}

export interface Route {
  /** A `GET` route also serves `HEAD`. */
  method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  /** The whole path, such as `/api/topics/:topic`. The first route that matches is taken. */
  path: string;
  handle(request: HttpRequest): Reply | Promise<Reply>;
}

/** The routes under one prefix, which call a broker on behalf of a principal. */
export interface Section {
  /** Such as `/registry`. The empty prefix takes what no other section does. */
  prefix: string;
  /** `known`: served only under the host names that are this broker's. Pages are held to those in every section. */
  hosts: 'known' | 'any';
  /** Called at the section's first request, so that it can import its code late. */
  routes(broker: Broker): Promise<Route[]>;
  /** The section's form of an error, also for those that the server finds. */
  refusal(failure: Failure): Reply;
}

export function textReply(status: number, line: string): Reply {
  return { status, contentType: 'text/plain; charset=utf-8', body: `${line}\n` };
}

export function jsonReply(value: unknown, status = 200): Reply {
  return { status, contentType: 'application/json', body: JSON.stringify(value) };
}

/** The decoded parameters, if `path` has the form of `pattern`. A last slash is ignored. */
export function matchPath(pattern: string, path: string): Record<string, string> | undefined {
  const [wanted, given] = [pattern.replace(/\/$/, '').split('/'), path.replace(/\/$/, '').split('/')];
  if (wanted.length !== given.length) return undefined;
  const params: Record<string, string> = {};
  for (const [index, part] of wanted.entries()) {
    const text = given[index]!;
    if (part.startsWith(':') ? text === '' : part !== text) return undefined;
    try {
      if (part.startsWith(':')) params[part.slice(1)] = decodeURIComponent(text);
    } catch {
      return undefined;
    }
  }
  return params;
}
