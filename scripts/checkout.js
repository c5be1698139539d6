// Brings a checkout up to date. It needs only Node and npm, and does nothing when nothing has changed.
import { spawn } from 'node:child_process';
import { existsSync, lstatSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
/** Which sources `dist/` was built from. */
const BUILD_STAMP = join(ROOT, 'dist/.sources.json');
const require = createRequire(import.meta.url);

/** The packages with an install script that Weir needs, each with a way to tell that its addon loads. */
const ADDONS = {
  'better-sqlite3': (Database) => new Database(':memory:').close(),
  'zstd-napi': (zstd) => zstd.compress(Buffer.alloc(1)),
};

function readJson(path) {
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : undefined;
}

/** Its output goes to standard error, which leaves standard output to the command that the user asked for. */
function npm(...args) {
  // An enclosing `npm install --global` or `npm pack --dry-run` hands its settings down.
  const env = { JOBS: 'max', ...process.env, npm_config_global: 'false', npm_config_dry_run: 'false' };
  const child = spawn('npm', args, { cwd: ROOT, env, stdio: ['ignore', 2, 2] });
  const forward = (signal) => child.kill(signal);
  process.on('SIGTERM', forward);
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('exit', (code) => {
      process.off('SIGTERM', forward);
      if (code === 0) resolve();
      else reject(new Error(`"npm ${args.join(' ')}" failed; its output is above`));
    });
  });
}

/** Installs the locked packages, without their install scripts. */
export async function installPackages() {
  const locked = Object.entries(readJson(join(ROOT, 'package-lock.json')).packages);
  const installed = readJson(join(ROOT, 'node_modules/.package-lock.json'))?.packages ?? {};
  if (locked.every(([path, { version, optional }]) => !path || optional || installed[path]?.version === version))
    return;
  // `npm ci` would empty the folder behind the link, which belongs to another checkout.
  if (lstatSync(join(ROOT, 'node_modules'), { throwIfNoEntry: false })?.isSymbolicLink()) {
    throw new Error('node_modules is a link to packages that differ from package-lock.json; update or remove it');
  }
  console.error('Installing packages.');
  await npm('ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund');
}

export function hasCompiler() {
  return existsSync(join(ROOT, 'node_modules/typescript'));
}

export function hasBuild() {
  return existsSync(join(ROOT, 'dist/bundle/main.js'));
}

/** Fetches or compiles the addons that are missing, or were made for another version of Node. */
export async function installAddons() {
  const missing = Object.keys(ADDONS).filter((name) => {
    try {
      ADDONS[name](require(name));
      return false;
    } catch {
      return true;
    }
  });
  if (missing.length === 0) return;
  console.error(`Installing ${missing.join(' and ')}. Without a prebuilt download, this compiles for a few minutes.`);
  await Promise.all(missing.map((name) => npm('rebuild', '--ignore-scripts=false', name))).catch((error) => {
    throw new Error(`${error.message}. Compiling needs python3, make and a C++ compiler`);
  });
}

function describeSources() {
  const folders = [...readJson(join(ROOT, 'tsconfig.json')).include, 'console'].filter((folder) =>
    existsSync(join(ROOT, folder)),
  );
  const paths = folders.flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true }).map((name) => join(folder, name)),
  );
  const sources = [
    'tsconfig.json',
    'package.json',
    'scripts/bundle.js',
    ...paths.filter((path) => /\.(tsx?|css|html|svg)$/.test(path)).sort(),
  ];
  return Object.fromEntries(sources.map((path) => [path, statSync(join(ROOT, path)).mtimeMs]));
}

export function buildTypes() {
  return npm('run', '--silent', 'build:types');
}

export async function build() {
  const sources = describeSources();
  const built = readJson(BUILD_STAMP) ?? {};
  if (JSON.stringify(built) === JSON.stringify(sources)) return;
  console.error('Building.');
  await npm('run', '--silent', 'build');
  writeFileSync(BUILD_STAMP, JSON.stringify(sources));
}
