/** How a command calls a broker. This file loads gRPC, so import it only once the command runs. */
import type { DescMessage, DescMethodUnary, MessageInitShape, MessageShape } from '@bufbuild/protobuf';
import { status } from '@grpc/grpc-js';
import { Connection, RpcError } from '#proto/connection';
import { faultOf } from '#proto/credentials';
import { refusal } from '../settings/values.ts';
import { securityOf } from './credentials.ts';
import type { RemoteOptions } from './options.ts';

/** Longer than a broker waits for its metadata, so that its own account of a failure comes first. */
const CALL_TIMEOUT_MS = 20_000;

export interface Remote {
  /** For streams. */
  connection: Connection;
  call: <Input extends DescMessage, Output extends DescMessage>(
    method: DescMethodUnary<Input, Output>,
    request: MessageInitShape<Input>,
  ) => Promise<MessageShape<Output>>;
}

function explain(error: RpcError, server: string): string {
  if (error.kind === 'unknown-outcome') return `${error.message}; it may still take effect`;
  if (error.kind !== undefined) return error.message;
  const remedy = "give a running broker's gRPC address with --server";
  if (error.status === status.DEADLINE_EXCEEDED) return `no answer from ${server} in time; ${remedy}`;
  if (![status.UNAVAILABLE, status.UNIMPLEMENTED, status.UNKNOWN, status.INTERNAL].includes(error.status)) {
    return error.message;
  }
  const cause = /\bE[A-Z_]{4,}\b/.exec(error.message)?.[0] ?? error.message.replace(/\.? Resolution note:.*$/s, '');
  return `cannot reach a broker at ${server} (${cause}); ${remedy}`;
}

/** Runs `work` on a connection to `--server`. A failed call becomes one line that says what to do. */
export async function withBroker<T>(options: RemoteOptions, work: (remote: Remote) => Promise<T>): Promise<T> {
  const { server } = options;
  const security = securityOf(options);
  const fault = faultOf(security);
  if (fault) throw refusal(fault);
  const connection = new Connection(server, security);
  const call: Remote['call'] = (method, request) => connection.unary(method, request, { timeoutMs: CALL_TIMEOUT_MS });
  try {
    return await work({ connection, call });
  } catch (error) {
    throw error instanceof RpcError ? refusal(explain(error, server)) : error;
  } finally {
    connection.close();
  }
}
