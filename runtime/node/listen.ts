import type { AddressInfo, Server } from 'node:net';
import { WeirError } from '../errors.ts';
import { type Address, formatAddress } from '../network.ts';

const BACKLOG = 1024;

const CAUSES: Record<string, string> = {
  EADDRINUSE: 'the port is in use by another process',
  EACCES: 'this user may not use that port',
  EADDRNOTAVAIL: 'that is not an address of this machine',
  EAFNOSUPPORT: 'this machine has no such kind of address',
  ENOTFOUND: 'the host name is unknown',
  EAI_AGAIN: 'the host name cannot be looked up',
};

/** Binds a TCP or HTTP server and returns the real address. Rejects with an `invalid` error that names the cause. */
export function listenOn(server: Server, address: Address): Promise<Address> {
  return new Promise((resolve, reject) => {
    // This stays after the bind, when an error is a failed accept (such as EMFILE) that only its client need notice.
    server.on('error', (cause: NodeJS.ErrnoException) => {
      const why = CAUSES[cause.code ?? ''] ?? cause.message;
      reject(new WeirError('invalid', `cannot listen on ${formatAddress(address)}: ${why}`, { cause }));
    });
    server.listen({ ...address, backlog: BACKLOG }, () => {
      resolve({ host: address.host, port: (server.address() as AddressInfo).port });
    });
  });
}
