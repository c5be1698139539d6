/** AlterConfigs, all versions. It replaces all of a topic's configs: one that is left out returns to its default. */
import { alterConfigsApi } from '#protocol/generated/alter-configs';
import { alterResources } from '../config-resources.ts';
import { defineHandler } from '../handler.ts';

export const alterConfigs = defineHandler({
  api: alterConfigsApi,
  versions: [0, 2],
  handle: (request, context) =>
    alterResources(request, context, ({ resourceName, configs }) => ({
      name: resourceName,
      mode: 'replace',
      edits: configs,
    })),
});
