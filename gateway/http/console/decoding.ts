import type { Broker } from '#broker/create-broker';
import type { Principal } from '#broker/principal';
import type { Decode } from './contents.ts';

const LANGUAGES = { AVRO: 'Avro', JSON: 'JSON Schema', PROTOBUF: 'Protobuf' };

/** How the console reads keys and values that were written with a schema. Those that do not fit it are shown as bytes. */
export function decoderFor({ schemas }: Broker, principal: Principal): Decode {
  return async (bytes) => {
    const decoded = await schemas.decode(principal, bytes);
    if (!decoded || !('json' in decoded)) return undefined;
    return { text: decoded.json, schema: `${LANGUAGES[decoded.schemaType]} ${decoded.schemaId}` };
  };
}
