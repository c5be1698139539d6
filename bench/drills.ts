/** Rows that a drill measures. It brings its own cluster and clients. */
import { runDrill } from '../drills/run.ts';
import { program } from '../test/support/programs.ts';
import { WEIR_COMMAND } from '../test/support/weir.ts';
import type { Scenario } from './measure.ts';

export const replayDrill: Scenario = {
  name: 'replay drill',
  stage: 'drills',
  warmUpRounds: 0,
  sides: {
    async Weir(rig) {
      const programs = { weir: WEIR_COMMAND, minio: await program('minio'), etcd: await program('etcd') };
      const options = { quick: rig.settings.scale < 1, out: 'drill-reports' };
      const { checks, figures, reason } = await runDrill('replay', options, { programs, onProgress: () => undefined });
      // The table judges the ratio. With any other miss, the ratio means nothing.
      const miss = checks.find(({ name, outcome }) => outcome === 'missed' && !name.startsWith('Live ack p99'));
      if (miss || reason) throw new Error(reason ?? `${miss.name}: ${miss.evidence}`);
      return Object.fromEntries(Object.entries(figures).map(([id, { value }]) => [id, value]));
    },
  },
};
