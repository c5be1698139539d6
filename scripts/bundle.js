// Compiles the command and the package's entry points into a few files: finding and loading modules one by one would take
// half of a broker's start. What is imported lazily stays lazy, and packages stay in node_modules.
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { build } from 'esbuild';

const outdir = 'dist/bundle';
/** A worker thread or a child process is started by its file's name, beside the file that starts it. */
const threads = ['protocol', 'broker'].flatMap((folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => /-(thread|process)\.ts$/.test(name))
    .map((name) => `${folder}/${name}`),
);

rmSync(outdir, { recursive: true, force: true });
await build({
  entryPoints: ['cli/main.ts', 'cli/start-broker.ts', 'client/index.ts', ...threads],
  entryNames: '[name]',
  outdir,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  packages: 'external',
  target: 'node20',
  logLevel: 'warning',
});

await build({
  entryPoints: ['console/main.tsx', 'console/style.css', 'console/index.html', 'console/icon.svg'],
  outdir: `${outdir}/console`,
  loader: { '.html': 'copy', '.svg': 'copy' },
  banner: { js: `/*! Includes Preact.\n${readFileSync('node_modules/preact/LICENSE', 'utf8')}*/` },
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2023',
  logLevel: 'warning',
});
