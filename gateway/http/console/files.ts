/** The console's files, which the build puts beside the bundle. */
import { readFile } from 'node:fs/promises';
import type { Route } from '../routes.ts';

const FOLDER = new URL(import.meta.url.endsWith('.ts') ? '../../../dist/bundle/console/' : 'console/', import.meta.url);
const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/main.js', 'main.js', 'text/javascript'],
  ['/style.css', 'style.css', 'text/css'],
  ['/icon.svg', 'icon.svg', 'image/svg+xml'],
] as const;

/** With Trusted Types and no policy, the browser refuses to turn any string into markup. */
const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
  ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((name) => `${name} 'none'`),
  "require-trusted-types-for 'script'",
].join('; ');

export function fileRoutes(): Route[] {
  return FILES.map(([path, name, type]): Route => ({
    method: 'GET',
    path,
    handle: async () => ({
      status: 200,
      contentType: `${type}; charset=utf-8`,
      headers: { 'content-security-policy': POLICY },
      body: await readFile(new URL(name, FOLDER)),
    }),
  }));
}
