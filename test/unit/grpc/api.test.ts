import { execFile } from 'node:child_process';
import { mkdtemp, readFile, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { METHODS } from '#gateway/grpc/methods';
import { pathOf } from '#proto/wire';
import { SERVICES } from '../../support/grpc.ts';

async function filesIn(folder: string) {
  const names = await readdir(join(folder, 'generated/weir/v1'));
  const read = async (name) => [name, await readFile(join(folder, 'generated/weir/v1', name), 'utf8')];
  return Object.fromEntries(await Promise.all(names.map(read)));
}

test('the generated code is what `npm run generate:proto` makes of the protos', { timeout: 120_000 }, async () => {
  const output = await mkdtemp(join(tmpdir(), 'weir-proto-'));
  onTestFinished(() => rm(output, { recursive: true }));
  const env = { ...process.env, PATH: `${resolve('node_modules/.bin')}${delimiter}${process.env.PATH}` };
  await promisify(execFile)('buf', ['generate', '--output', output], { cwd: 'proto', env });
  expect(await filesIn('proto')).toEqual(await filesIn(output));
});

test('every method of the protos has one entry in the table', () => {
  const declared = SERVICES.flatMap(({ methods }) => methods.map(pathOf));
  expect(METHODS.map(({ descriptor }) => pathOf(descriptor)).sort()).toEqual(declared.sort());
});
