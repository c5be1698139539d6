// Joins the compiled modules of the `weir` command into a few files. Finding and loading them one by one took half of a
// broker's start. What is imported lazily stays lazy, and packages stay in node_modules.
import { rmSync } from 'node:fs';
import { build } from 'esbuild';

const outdir = 'dist/bundle';

rmSync(outdir, { recursive: true, force: true });
await build({
  // A worker thread is started by its file's name, beside the file that starts it.
  entryPoints: ['dist/cli/main.js', 'dist/protocol/inspector-thread.js', 'dist/protocol/sifter-thread.js'],
  entryNames: '[name]',
  outdir,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  packages: 'external',
  // Without this, `#layer/file` would lead back to the sources.
  tsconfigRaw: {},
  logLevel: 'warning',
});
