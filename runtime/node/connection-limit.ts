import type { Server, Socket } from 'node:net';

export interface ConnectionLimits {
  total: number;
  perAddress: number;
}

/** Closes each connection past a limit before `server` does anything for it, such as a TLS handshake. */
export function limitConnections(server: Server, { total, perAddress }: ConnectionLimits): void {
  server.maxConnections = total;
  if (perAddress >= total) return;
  const counts = new Map<string | undefined, number>();
  const handlers = server.listeners('connection') as ((socket: Socket) => void)[];
  server.removeAllListeners('connection').on('connection', (socket: Socket) => {
    const host = socket.remoteAddress;
    const count = counts.get(host) ?? 0;
    if (count >= perAddress) return void socket.destroy();
    counts.set(host, count + 1);
    socket.once('close', () => {
      const left = counts.get(host)! - 1;
      if (left === 0) counts.delete(host);
      else counts.set(host, left);
    });
    for (const handler of handlers) handler.call(server, socket);
  });
}
