/**
 * The simulator as one module, which runs faster than its files do through a loader. A safeguard can be cut out of the
 * source on the way, to show that the checker notices. So the product has no switch for that.
 */
import { readFile, rm } from 'node:fs/promises';
import { relative } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import type * as simulator from './simulate.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

type Cut = readonly [file: string, text: string, replacement: string];

/** Each safeguard, with the faults that call for it. */
export const SAFEGUARDS: Record<string, { faults: string[]; cuts: Cut[] }> = {
  seal: {
    faults: ['cut off from etcd'],
    cuts: [
      ['broker/cluster/holder.ts', 'await closeCopy(name);\n    await folder.seal(name);', ''],
      [
        'wal/folder.ts',
        "assert(!log || log.closed, 'a log is closed before it is scanned');\n    await log?.close();",
        '',
      ],
    ],
  },
  fence: {
    faults: ['long pause', 'cut off from etcd'],
    cuts: [
      ['metadata/replicated-metadata.ts', 'this.changes.incarnationId = incarnationId;', ''],
      [
        'broker/cluster/registration.ts',
        "if (metadata.view.incarnations.get(id)?.state === 'live') return;",
        'return;',
      ],
      [
        'broker/streams/shard-set.ts',
        'shard && mine && row.epoch === shard.epoch',
        'shard && row && (!mine || row.epoch === shard.epoch) && !(shard.leaving && !mine)',
      ],
      ['broker/cluster/clustered.ts', 'inContact = live &&', 'inContact ='],
      // Without these two, an assertion would stop the broker before it did harm.
      [
        'broker/cluster/holder.ts',
        'awaitsRecovery(row) &&',
        'awaitsRecovery(row) && row.id !== this.options.incarnationId &&',
      ],
      [
        'broker/cluster/mirror/keeper.ts',
        'get(this.options.self.id),',
        'get(this.options.self.id) ?? this.options.self,',
      ],
      [
        'broker/streams/segment-commit.ts',
        'row.owner === owner && row.epoch === run.epoch && endOffset === run.startOffset',
        'true',
      ],
    ],
  },
  settling: {
    faults: ['lost etcd'],
    cuts: [
      ['metadata/change-queue.ts', 'if (await this.settle(signal)) return true;', 'return true;'],
      ['metadata/replicated-metadata.ts', 'if (!entry) return;', 'return;'],
    ],
  },
};

export async function bundleSimulator({ without }: { without?: string } = {}): Promise<typeof simulator> {
  const uncut = new Set(without ? SAFEGUARDS[without].cuts : []);
  // It lies in the project, so that it finds the packages.
  const outfile = `${ROOT}dist/simulator-${process.pid}-${without ?? 'whole'}.mjs`;
  const load = async ({ path }: { path: string }) => {
    let contents = await readFile(path, 'utf8');
    for (const cut of uncut) {
      const [file, text, replacement] = cut;
      if (file !== relative(ROOT, path) || !contents.includes(text)) continue;
      contents = contents.replace(text, replacement);
      uncut.delete(cut);
    }
    return { contents, loader: 'ts' as const };
  };
  await build({
    entryPoints: [`${ROOT}test/simulation/simulate.ts`],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
    sourcemap: 'inline',
    sourcesContent: false,
    logLevel: 'error',
    plugins: [
      {
        name: 'cuts',
        setup(bundler) {
          bundler.onResolve({ filter: /^#/ }, ({ path }) => ({ path: `${ROOT}${path.slice(1)}.ts` }));
          bundler.onLoad({ filter: /\.ts$/ }, load);
        },
      },
    ],
  });
  try {
    for (const [file, text] of uncut) throw new Error(`${file} no longer holds the text to cut: ${text}`);
    return await import(pathToFileURL(outfile).href);
  } finally {
    await rm(outfile);
  }
}
