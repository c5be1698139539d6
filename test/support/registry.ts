/** The schema registry's REST API, and records in Confluent's framing. */
export function registryAt(httpUrl: string, headers = {}) {
  const call = async (method: string, path: string, body?: unknown) => {
    const response = await fetch(`${httpUrl}/registry${path}`, {
      method,
      headers: { 'content-type': 'application/vnd.schemaregistry.v1+json', ...headers },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    const answer = await response.json();
    return response.ok ? answer : { status: response.status, ...answer };
  };
  /** A schema that is not a string is sent as its JSON. */
  const post = (path: string, schema: unknown, fields = {}) =>
    call('POST', path, { schema: typeof schema === 'string' ? schema : JSON.stringify(schema), ...fields });
  return {
    post,
    get: (path: string) => call('GET', path),
    put: (path: string, body: unknown) => call('PUT', path, body),
    delete: (path: string) => call('DELETE', path),
    register: (subject: string, schema: unknown, fields = {}) =>
      post(`/subjects/${encodeURIComponent(subject)}/versions`, schema, fields),
  };
}

export function framed(schemaId: number, payload: string | number[] | Buffer): Buffer {
  const head = Buffer.alloc(5);
  head.writeUInt32BE(schemaId, 1);
  return Buffer.concat([head, Buffer.from(payload)]);
}

/** An Avro record type. A field is its type, or `{ type, default }`. */
export function avroRecord(fields: Record<string, unknown>, name = 'Order') {
  const isField = (each) => Object.hasOwn(each, 'default') || Object.hasOwn(each, 'aliases');
  return {
    type: 'record',
    name,
    fields: Object.entries(fields).map(([name, each]) => ({ name, ...(isField(each) ? each : { type: each }) })),
  };
}
