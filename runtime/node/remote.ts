/** What a connection says of its other end. */
import type { Socket } from 'node:net';
import type { TLSSocket } from 'node:tls';
import type { Address, ClientCertificate } from '../network.ts';

/** An IPv4 client of an IPv6 listener goes by its IPv4 address. */
export function remoteOf({
  remoteAddress = '',
  remotePort = 0,
}: Pick<Socket, 'remoteAddress' | 'remotePort'>): Address {
  return { host: remoteAddress.replace(/^::ffff:(?=\d+\.)/, ''), port: remotePort };
}

/** Undefined unless the client showed a certificate that a trusted authority signed, with one common name. */
export function certificateOf(socket: Socket): ClientCertificate | undefined {
  if (!(socket as Partial<TLSSocket>).authorized) return undefined;
  const { subject, valid_to: validTo } = (socket as TLSSocket).getPeerCertificate();
  const name: unknown = subject?.CN;
  return typeof name === 'string' ? { name, expiresAtMs: Date.parse(validTo) } : undefined;
}
