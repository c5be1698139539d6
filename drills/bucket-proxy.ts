/** Stands between a drill's brokers and its MinIO, to make the bucket slow or failing. */
import { once } from 'node:events';
import { Agent, createServer, type IncomingMessage, request, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { LOOPBACK } from '#cli/programs/ports';

const SLOW_DOWN =
  '<?xml version="1.0" encoding="UTF-8"?><Error><Code>SlowDown</Code><Message>A drill</Message></Error>';

export class BucketProxy {
  /** Added to each request. */
  delayMs = 0;
  /** While set, requests take turns: refused with 503, carried out with the answer lost, and served. */
  isErroring = false;
  /** The requests that it has delayed or failed. */
  harmed = 0;
  private turn = 0;
  private readonly agent = new Agent({ keepAlive: true });
  private readonly server = createServer({ keepAliveTimeout: 0 });

  /** Resolves with its own port. */
  async listen(minioPort: number): Promise<number> {
    this.server.on('request', (incoming, response) => {
      if (this.delayMs === 0) return this.handle(minioPort, incoming, response);
      this.harmed++;
      setTimeout(() => this.handle(minioPort, incoming, response), this.delayMs);
    });
    await once(this.server.listen(0, LOOPBACK), 'listening');
    return (this.server.address() as AddressInfo).port;
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
    this.agent.destroy();
  }

  private handle(port: number, incoming: IncomingMessage, response: ServerResponse): void {
    if (incoming.socket.destroyed) return;
    const fate = this.isErroring ? (['refused', 'unanswered', 'served'] as const)[this.turn++ % 3] : 'served';
    if (fate !== 'served') this.harmed++;
    if (fate === 'refused') {
      incoming
        .resume()
        .once('end', () => response.writeHead(503, { 'content-type': 'application/xml' }).end(SLOW_DOWN));
      return;
    }
    // The Host header is signed, so it goes on unchanged.
    const { method, url: path, headers } = incoming;
    const outgoing = request({ host: LOOPBACK, port, method, path, headers, agent: this.agent }, (answer) => {
      answer.on('error', () => response.destroy());
      if (fate === 'unanswered') return void response.destroy();
      answer.pipe(response.writeHead(answer.statusCode!, answer.headers));
    });
    outgoing.on('error', () => response.destroy());
    response.on('close', () => response.writableFinished || outgoing.destroy());
    incoming.pipe(outgoing);
  }
}
