// Prints the zone of this pod's node, or nothing if the node has none. A pod cannot see its node's labels by itself.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { json } from 'node:stream/consumers';

const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port, NODE_NAME, ZONE_LABEL, TOKEN_DIR } = process.env;

try {
  const request = get({
    host,
    port,
    path: `/api/v1/nodes/${encodeURIComponent(NODE_NAME)}`,
    ca: readFileSync(`${TOKEN_DIR}/ca.crt`),
    headers: { authorization: `Bearer ${readFileSync(`${TOKEN_DIR}/token`, 'utf8').trim()}` },
    signal: AbortSignal.timeout(20_000),
  });
  const [response] = await once(request, 'response');
  const node = await json(response);
  if (response.statusCode !== 200) throw new Error(node.message);
  process.stdout.write(node.metadata.labels?.[ZONE_LABEL] ?? '');
} catch (error) {
  // Starting without the zone would let a broker and its mirror share one unnoticed.
  console.error(`weir: cannot read the zone of node ${NODE_NAME}: ${error.message}; see the value zones.discover`);
  process.exitCode = 1;
}
