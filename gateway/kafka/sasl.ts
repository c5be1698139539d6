/** The SASL mechanisms, as steps from a client's message to the broker's. */
import type { Authentication, ScramLogin } from '#broker/auth/authentication';
import { type Identity, loginFailed, type Mechanism } from '#broker/auth/identity';

export interface Step {
  answer: string;
  /** Set by the last step. */
  identity?: Identity;
}

export type Conversation = (message: string) => Step | Promise<Step>;

/** RFC 4616. */
async function plain(authentication: Authentication, host: string, message: string): Promise<Step> {
  const [actingAs, name, password, ...rest] = message.split('\0');
  if (!name || !password || rest.length > 0) throw loginFailed('PLAIN needs a user name and a password');
  if (actingAs && actingAs !== name) throw loginFailed('a user cannot act as another');
  return { answer: '', identity: await authentication.byPassword(host, { name, password }) };
}

/** RFC 7628. A bad token fails at once, without that RFC's error challenge, which KafkaJS takes for a success. */
async function bearer(authentication: Authentication, host: string, message: string): Promise<Step> {
  const [header = '', ...pairs] = message.split('\x01');
  const token = pairs.map((pair) => /^auth=bearer +(\S+)$/i.exec(pair)?.[1]).find(Boolean);
  const [isHeader, actingAs] = /^[ny],(?:a=([^,]*))?,$/.exec(header) ?? [];
  if (!isHeader || !token) throw loginFailed('OAUTHBEARER needs a bearer token');
  const identity = await authentication.byToken(host, token);
  if (actingAs && `User:${actingAs}` !== identity.principal.name) throw loginFailed('a user cannot act as another');
  return { answer: '', identity };
}

export function converse(authentication: Authentication, host: string, mechanism: Mechanism): Conversation {
  if (mechanism === 'PLAIN') return (message) => plain(authentication, host, message);
  if (mechanism === 'OAUTHBEARER') return (message) => bearer(authentication, host, message);
  let scram: ScramLogin | undefined;
  return (message) => {
    if (scram) return scram.finish(message);
    scram = authentication.startScram(host, mechanism, message);
    return { answer: scram.challenge };
  };
}
