/** UpdateFeatures 0–2. Feature levels are fixed, so it accepts only a request that changes nothing. */
import { CLUSTER } from '#broker/access/model';
import { updateFeaturesApi } from '#protocol/generated/update-features';
import { quoted } from '#broker/topics/outcome';
import { invalid } from '#runtime/errors';
import { FEATURES } from '../features.ts';
import { defineHandler } from '../handler.ts';
import { NO_ERROR } from '../topic-answers.ts';

export const updateFeatures = defineHandler({
  api: updateFeaturesApi,
  versions: [0, 2],
  handle({ featureUpdates }, { broker, principal }) {
    broker.access.require(principal, 'alter', CLUSTER);
    for (const { feature, maxVersionLevel } of featureUpdates) {
      const level = Object.hasOwn(FEATURES, feature) ? FEATURES[feature] : 0;
      if (maxVersionLevel === level) continue;
      throw invalid('INVALID_UPDATE_VERSION', `The feature ${quoted(feature)} is fixed at level ${level}`);
    }
    return { ...NO_ERROR, results: featureUpdates.map(({ feature }) => ({ feature, ...NO_ERROR })) };
  },
  refuse: (_, error) => error,
});
