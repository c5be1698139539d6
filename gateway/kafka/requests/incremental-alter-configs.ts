/** IncrementalAlterConfigs, all versions (KIP-339). */
import { incrementalAlterConfigsApi } from '#protocol/generated/incremental-alter-configs';
import { invalid } from '#runtime/errors';
import { alterResources } from '../config-resources.ts';
import { defineHandler } from '../handler.ts';

/** By Kafka's number. */
const OPERATIONS = ['set', 'delete', 'append', 'subtract'] as const;

export const incrementalAlterConfigs = defineHandler({
  api: incrementalAlterConfigsApi,
  versions: [0, 1],
  handle: (request, context) =>
    alterResources(request, context, ({ resourceName, configs }) => {
      const unknown = configs.find(({ configOperation }) => !OPERATIONS[configOperation]);
      if (unknown) return invalid('INVALID_REQUEST', `There is no config operation ${unknown.configOperation}`);
      const edits = configs.map(({ name, value, configOperation }) => ({
        name,
        value,
        operation: OPERATIONS[configOperation],
      }));
      return { name: resourceName, mode: 'edit', edits };
    }),
});
