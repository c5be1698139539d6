import { randomInt } from 'node:crypto';
import { createServer } from 'node:net';
import { WeirError } from '#runtime/errors';

export const LOOPBACK = '127.0.0.1';

// Below the range from which Linux and macOS give ports to outgoing connections. A server that is stopped for a while
// therefore finds its port still free.
const FIRST_PORT = 12_000;
const END_PORT = 32_000;
const ATTEMPTS = 200;

const handedOut = new Set<number>();

/** A loopback port that is free now, and that this process has not been given before. */
export async function freePort(): Promise<number> {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const port = randomInt(FIRST_PORT, END_PORT);
    if (handedOut.has(port)) continue;
    handedOut.add(port);
    if (await canListen(port)) return port;
  }
  throw new WeirError('retriable', `found no free port between ${FIRST_PORT} and ${END_PORT}`);
}

export function canListen(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const server = createServer();
    server.once('error', () => resolve(false));
    server.listen(port, LOOPBACK, () => server.close(() => resolve(true)));
  });
}
