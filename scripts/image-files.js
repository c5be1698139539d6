// Copies what a broker needs at run time from a built checkout into a folder. The container image holds just that.
import { cpSync, existsSync, readFileSync, realpathSync } from 'node:fs';
import { join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
/** Nested packages have entries of their own. The rest is types, source maps, and what addons were compiled from. */
const UNNEEDED = /^(node_modules|deps|dist-types)$|\.(d\.[cm]?ts|map)$|^build\/Release\/.*(?<!\.node)$/;

const [destination] = process.argv.slice(2);
if (!destination) {
  console.error('Usage: node scripts/image-files.js FOLDER');
  process.exit(1);
}

const readJson = (name) => JSON.parse(readFileSync(join(ROOT, name), 'utf8'));
const own = ['package.json', ...readJson('package.json').files.filter((path) => !path.includes('*'))];
const packages = Object.entries(readJson('package-lock.json').packages)
  .filter(([path, { dev }]) => path && !dev && existsSync(join(ROOT, path)))
  .map(([path]) => path);

for (const path of own) cpSync(join(ROOT, path), join(destination, path), { recursive: true });
for (const path of packages) {
  const source = realpathSync(join(ROOT, path));
  cpSync(source, join(destination, path), {
    recursive: true,
    filter: (file) => !UNNEEDED.test(relative(source, file)),
  });
}
