import { createRequire } from 'node:module';

export const VERSION = (createRequire(import.meta.url)('weir/package.json') as { version: string }).version;
