import type { IncomingMessage } from 'node:http';
import type { Broker } from '#broker/create-broker';
import { type Principal, anonymous } from '#broker/principal';

/** The one place that says who sent an HTTP request. To refuse one, throw an `HttpError` with status 401. */
export function principalOf(request: IncomingMessage, _broker: Broker): Principal | Promise<Principal> {
  return anonymous(request.socket.remoteAddress ?? '');
}
