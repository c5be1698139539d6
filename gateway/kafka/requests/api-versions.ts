/** ApiVersions 0–4. */
import { type ApiVersion, type ApiVersionsResponse, apiVersionsApi } from '#protocol/generated/api-versions';
import { ErrorCode } from '#protocol/generated/error-codes';
import { FEATURES } from '../features.ts';
import { type Handler, defineHandler } from '../handler.ts';

const VERSIONS = [0, 4] as const;

const levels = Object.entries(FEATURES);
const features = {
  supportedFeatures: levels.map(([name, level]) => ({ name, minVersion: level, maxVersion: level })),
  finalizedFeatures: levels.map(([name, level]) => ({ name, minVersionLevel: level, maxVersionLevel: level })),
  finalizedFeaturesEpoch: 1,
};

function describe({ api, versions }: Handler): ApiVersion {
  return { apiKey: api.key, minVersion: versions[0], maxVersion: versions[1] };
}

/** Advertises itself and exactly `others`. */
export function apiVersions(others: readonly Handler[]): Handler {
  const handler = defineHandler({
    api: apiVersionsApi,
    versions: VERSIONS,
    beforeLogin: true,
    handle: () => ({ apiKeys, ...features }),
  });
  const apiKeys: ApiVersion[] = [handler, ...others].map(describe).sort((a, b) => a.apiKey - b.apiKey);
  return handler;
}

/**
 * For any other version (KIP-511). Its layout is unknown, so the body is not read. The answer has the layout of version
 * 0, and tells the client which versions to try on the same connection.
 */
export const unknownApiVersions: Handler = defineHandler<undefined, ApiVersionsResponse>({
  api: {
    ...apiVersionsApi,
    flexibleFromVersion: Infinity,
    request: { read: () => undefined, write: () => undefined },
    response: {
      read: (reader) => apiVersionsApi.response.read(reader, 0),
      write: (writer, response) => apiVersionsApi.response.write(writer, response, 0),
    },
  },
  versions: VERSIONS,
  beforeLogin: true,
  handle: () => ({ errorCode: ErrorCode.UNSUPPORTED_VERSION, apiKeys: [describe(unknownApiVersions)] }),
});
