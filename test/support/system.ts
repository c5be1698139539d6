/** What system tests share. All that these start ends with the test, and a failed test prints its brokers' output. */
import { randomUUID } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFailed, onTestFinished } from 'vitest';
import { type LoadOptions, startCheckedLoad } from './checked-load.ts';
import { type Exit, prepareWeir, type Weir, WeirExited, type WeirOptions } from './weir.ts';

/** Chooses the load and the moments of faults. The timing of real processes differs from run to run all the same. */
export const SEED = Number(process.env.WEIR_TEST_SEED ?? 1);

export async function scratchFolder(): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), 'weir-test-'));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

/** A broker that is not started yet. */
export async function testWeir(options?: WeirOptions): Promise<Weir> {
  const weir = await prepareWeir(options);
  onTestFailed(() => console.error(weir.output().slice(-8000)));
  onTestFinished(() => weir.dispose());
  return weir;
}

export async function runningWeir(options?: WeirOptions): Promise<Weir> {
  const weir = await testWeir(options);
  await weir.start();
  return weir;
}

/** A checked load that has had its first acknowledgements. */
export async function loadOn(brokers: Weir[], options: Partial<LoadOptions> = {}) {
  const load = await startCheckedLoad({ brokers: brokers.map((weir) => weir.bootstrap), seed: SEED, ...options });
  onTestFinished(() => load.abandon());
  await load.progress();
  return load;
}

/** The one line with which a process failed, after any lines of its JSON log. */
export function lastWords({ code, stderr }: Exit): string {
  const lines = stderr.split('\n').filter((line) => line !== '' && !line.startsWith('{"level"'));
  expect({ code, lines }).toEqual({ code: 1, lines: [expect.stringMatching(/^weir: (?!internal error)/)] });
  return lines[0];
}

/** The line with which a broker refuses to start. */
export async function refusalOf(weir: Weir, extra?: WeirOptions): Promise<string> {
  const outcome = await weir.start(extra).catch((error) => error);
  expect(outcome, 'the start should fail').toBeInstanceOf(WeirExited);
  return lastWords(outcome.exit);
}

/** A bucket in `minio` that does not exist yet: the options that point a broker at it, and MinIO's own view of it. */
export function newBucket(minio) {
  const name = `weir-${randomUUID()}`;
  const list = (): Promise<{ name: string; size: number }[]> => minio.client.listObjectsV2(name, '', true).toArray();
  /** How often each key of a checked load's records occurs in the objects' bytes. Stop the brokers first. */
  async function recordCopies(): Promise<Map<string, number>> {
    const copies = new Map<string, number>();
    for (const object of await list()) {
      const bytes = await minio.client.getObject(name, object.name).then(buffer, (error) => {
        // MinIO goes on with a trim of the metadata log after the broker that asked for it has ended.
        if (error.code === 'NoSuchKey' && object.name.startsWith('metadata/')) return Buffer.alloc(0);
        throw new Error(`cannot read ${object.name}`, { cause: error });
      });
      for (const [id] of bytes.toString('latin1').matchAll(/<[\w-]+\/\d+\/\d+>/g)) {
        copies.set(id, (copies.get(id) ?? 0) + 1);
      }
    }
    return copies;
  }
  return {
    name,
    list,
    options: ({ args = [], env, ...rest }: WeirOptions = {}): WeirOptions => ({
      args: ['--bucket', `s3://${name}`, '--s3-endpoint', minio.endpoint, ...args],
      env: { ...minio.env, ...env },
      ...rest,
    }),
    sizeBytes: async () => (await list()).reduce((sum, { size }) => sum + size, 0),
    recordCopies,
    recordIds: async () => new Set((await recordCopies()).keys()),
  };
}
