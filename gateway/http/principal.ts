import type { IncomingMessage } from 'node:http';
import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import { kindOf, messageOf } from '#runtime/errors';
import { certificateOf, remoteOf } from '#runtime/node/remote';
import { HttpError } from './errors.ts';

const CHALLENGE = { 'www-authenticate': 'Basic realm="Weir", charset="UTF-8"' };

/** The one place that says who sent an HTTP request. */
export async function principalOf({ socket, headers }: IncomingMessage, broker: Broker): Promise<Principal> {
  const { authorization } = headers;
  try {
    const presented = { host: remoteOf(socket).host, authorization, certificate: certificateOf(socket) };
    return (await broker.authentication.identify(presented)).principal;
  } catch (error) {
    throw kindOf(error) === 'invalid' ? new HttpError(401, messageOf(error), CHALLENGE) : error;
  }
}
