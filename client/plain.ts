import { asBuffer } from '#proto/wire';

/** A message of the gRPC API as plain data: numbers for its 64-bit integers, and Buffers for its bytes. */
export type Plain<T> = T extends bigint
  ? number
  : T extends Uint8Array
    ? Buffer
    : T extends readonly (infer Item)[]
      ? Plain<Item>[]
      : T extends object
        ? { [Key in keyof T as Exclude<Key, '$typeName' | '$unknown'>]: Plain<T[Key]> }
        : T;

export function plain<T>(message: T): Plain<T> {
  return convert(message) as Plain<T>;
}

function convert(value: unknown): unknown {
  if (typeof value === 'bigint') return Number(value);
  if (typeof value !== 'object' || value === null) return value;
  if (value instanceof Uint8Array) return asBuffer(value);
  if (Array.isArray(value)) return value.map(convert);
  const fields = Object.entries(value).filter(([name]) => !name.startsWith('$'));
  return Object.fromEntries(fields.map(([name, field]) => [name, convert(field)]));
}

/** The pages of a listing, each asked for with the token of the one before. */
export async function* pagesOf<Page extends { nextPageToken: string }>(
  list: (pageToken: string) => Promise<Page>,
): AsyncGenerator<Page> {
  let pageToken = '';
  do {
    const page = await list(pageToken);
    yield page;
    pageToken = page.nextPageToken;
  } while (pageToken !== '');
}
