import type { Reader } from './reader.ts';
import type { Writer } from './writer.ts';

/**
 * A message as it is given to an encoder. A field that is left out takes Kafka's default; one that the version lacks is
 * not sent; null is sent as empty where the version does not allow it. Bytes may be a list of buffers.
 */
export type Outgoing<T> = T extends Buffer
  ? Buffer | readonly Buffer[]
  : T extends (infer Element)[]
    ? readonly Outgoing<Element>[]
    : T extends object
      ? { readonly [Field in keyof T]?: Outgoing<T[Field]> }
      : T;

export interface Codec<Message> {
  /** Fields that the version lacks get their defaults. Bytes and records are views of the input. */
  read(reader: Reader, version: number): Message;
  write(writer: Writer, message: Outgoing<Message>, version: number): void;
}

export interface Versioned {
  readonly name: string;
  readonly minVersion: number;
  readonly maxVersion: number;
}

/** One of Kafka's request types. Each has a file in generated/. */
export interface Api<Request, Response> extends Versioned {
  readonly key: number;
  /** From this version on, lengths are varints and structs carry tagged fields (KIP-482). */
  readonly flexibleFromVersion: number;
  readonly request: Codec<Request>;
  readonly response: Codec<Response>;
}

export const NO_BYTES: Buffer = Buffer.alloc(0);
