/** Runs a drill in the test's process, on the tests' MinIO and etcd. */
import { expect } from 'vitest';
import type { Drill } from '../../drills/drill.ts';
import type { DrillResult } from '../../drills/result.ts';
import { runDrill } from '../../drills/run.ts';
import { program } from './programs.ts';
import { scratchFolder } from './system.ts';
import { WEIR_COMMAND } from './weir.ts';

export async function drillPrograms() {
  return { weir: WEIR_COMMAND, minio: await program('minio'), etcd: await program('etcd') };
}

/** The quick form, unless `options` say otherwise. `onProgress` hears each step, and so can do harm at one. */
export async function drillOf(
  name: string,
  { signal, ...options }: Record<string, unknown> & { signal?: AbortSignal } = {},
  onProgress = (_line: string, _drill: Drill): unknown => 0,
) {
  const out = await scratchFolder();
  return runDrill(name, { quick: true, out, ...options }, { programs: await drillPrograms(), onProgress, signal });
}

export const missesOf = ({ checks }: DrillResult) => checks.filter(({ outcome }) => outcome === 'missed');

export function expectPassed(result: DrillResult): void {
  expect(missesOf(result)).toEqual([]);
  expect(result.reason).toBeUndefined();
  expect(result.checks.filter(({ outcome }) => outcome === 'held')).not.toEqual([]);
}
