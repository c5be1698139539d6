import { assert } from '#runtime/assert';
import { retriable } from '#runtime/errors';
import type { Calls, Method, Node } from './types.ts';

type Handler = (request: never, signal: AbortSignal) => unknown;

/** The table of handlers. On its own it serves a lone broker, whose every call is to itself. */
export class LocalCalls implements Calls {
  private readonly handlers = new Map<string, Handler>();

  handle<Request, Answer>(
    method: Method<Request, Answer>,
    handler: (request: Request, signal: AbortSignal) => Promise<Answer> | Answer,
  ): void {
    assert(!this.handlers.has(method.name), 'each call has one handler');
    this.handlers.set(method.name, handler);
  }

  async call<Request, Answer>(
    _node: Node | undefined,
    method: Method<Request, Answer>,
    request: Request,
    signal: AbortSignal,
  ): Promise<Answer> {
    const handler = this.handlers.get(method.name);
    // Handlers are added while a broker starts, and a peer of a newer release may know more of them.
    if (!handler) throw retriable('BROKER_NOT_AVAILABLE', `this broker does not serve the call "${method.name}" yet`);
    return (await handler(request as never, signal)) as Answer;
  }
}
