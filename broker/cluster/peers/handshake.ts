/**
 * Both ends prove that they know the cluster's secret, by an HMAC over the cluster id and a nonce from each. The caller
 * proves first, so a stranger who connects learns nothing to guess the secret from.
 */
import { createHmac, timingSafeEqual } from 'node:crypto';
import { withTimeLimit } from '#runtime/clock';
import { messageOf } from '#runtime/errors';
import type { Address, Socket } from '#runtime/network';
import type { Runtime } from '#runtime/runtime';
import { abortable, deferred } from '#runtime/waiting';
import { FORMATS } from '#broker/formats';
import { Channel, Message, type ChannelEvents } from './channel.ts';

const NONCE_BYTES = 16;
const PROOF_BYTES = 32;
const HANDSHAKE_TIMEOUT_MS = 2000;
/** Part of the peer format: a caller knows this refusal by its text. */
const WRONG_PROOF = 'the cluster secret or the cluster id differs';

export interface Credentials {
  clusterId: string;
  secret: string;
}

function proof({ clusterId, secret }: Credentials, role: 'caller' | 'listener', nonces: Buffer[]): Buffer {
  return createHmac('sha256', secret).update(`${role}\n${clusterId}\n`).update(Buffer.concat(nonces)).digest();
}

function check(given: Buffer, expected: Buffer): void {
  if (given.length !== PROOF_BYTES || !timingSafeEqual(given, expected)) {
    throw new Error(WRONG_PROOF);
  }
}

/** A greeting is the peer format's version, a nonce and, from the caller, its proof. */
function readGreeting(payload: Buffer): { nonce: Buffer; rest: Buffer } {
  if (payload[0] !== FORMATS.peer) throw new Error(`peer format ${payload[0]} is not one that this release speaks`);
  return { nonce: payload.subarray(1, 1 + NONCE_BYTES), rest: payload.subarray(1 + NONCE_BYTES) };
}

/** Connects to a peer. The channel has no use for messages until the caller sets its `events`, in the same turn. */
export function dial(runtime: Runtime, credentials: Credentials, address: Address): Promise<Channel> {
  return withTimeLimit(runtime.clock, HANDSHAKE_TIMEOUT_MS, async (signal) => {
    const socket = await runtime.network.connect(address, signal);
    const welcomed = deferred<Channel>();
    let nonces: Buffer[] | undefined;
    const channel: Channel = new Channel(socket, runtime.buffers, {
      close: welcomed.reject,
      message(type, payload) {
        if (type === Message.challenge && !nonces) {
          nonces = [readGreeting(payload).nonce, runtime.random.bytes(NONCE_BYTES)];
          channel.send(Message.proof, Buffer.of(FORMATS.peer), nonces[1]!, proof(credentials, 'caller', nonces));
          return;
        }
        if (type !== Message.welcome || !nonces) throw new Error('that is not the peer handshake');
        check(payload, proof(credentials, 'listener', nonces));
        channel.trust();
        welcomed.resolve(channel);
      },
    });
    return abortable(welcomed.promise, signal).catch((error: unknown) => {
      channel.close('the peer did not finish the handshake');
      throw error;
    });
  });
}

/** The peers that refuse these credentials, unless one accepts them. A peer that does not answer says nothing. */
export async function refusersOf<Peer extends { address: Address }>(
  runtime: Runtime,
  credentials: Credentials,
  peers: readonly Peer[],
): Promise<Peer[]> {
  const tries = peers.map(async ({ address }) =>
    (await dial(runtime, credentials, address)).close('it was only a check'),
  );
  try {
    await Promise.any(tries);
    return [];
  } catch (error) {
    const failures: unknown[] = (error as AggregateError).errors;
    return peers.filter((_, at) => messageOf(failures[at]).endsWith(WRONG_PROOF));
  }
}

/** Challenges a connection. Nothing that it sends reaches `trusted` unless it proves itself first. */
export function challenge(
  runtime: Runtime,
  credentials: Credentials,
  {
    socket,
    trusted,
    closed,
  }: { socket: Socket; trusted: () => ChannelEvents['message']; closed: ChannelEvents['close'] },
): Channel {
  const nonce = runtime.random.bytes(NONCE_BYTES);
  const timer = runtime.clock.after(HANDSHAKE_TIMEOUT_MS, () => channel.close('it did not prove itself in time'));
  const channel: Channel = new Channel(socket, runtime.buffers, {
    close(reason) {
      timer.cancel();
      closed(reason);
    },
    message(type, payload) {
      if (type !== Message.proof) throw new Error('that is not the peer handshake');
      const greeting = readGreeting(payload);
      const nonces = [nonce, greeting.nonce];
      check(greeting.rest, proof(credentials, 'caller', nonces));
      timer.cancel();
      channel.trust();
      channel.send(Message.welcome, proof(credentials, 'listener', nonces));
      channel.events.message = trusted();
    },
  });
  channel.send(Message.challenge, Buffer.of(FORMATS.peer), nonce);
  return channel;
}
