import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import typescript from 'typescript-eslint';

/** The parts of the `weir` command, which may use each other. */
const COMMAND = ['cli', 'drills', 'migrate'];
/** A layer imports only from the rows below its own. The client is for users and the command alone. */
const LAYERS = [
  COMMAND,
  ['gateway'],
  ['broker'],
  ['metadata', 'wal'],
  ['objectstore'],
  ['protocol'],
  ['client'],
  ['runtime'],
  ['proto'],
];
const SOURCE = LAYERS.flat();

function importRule(layer) {
  const row = LAYERS.findIndex((names) => names.includes(layer));
  const forbidden = COMMAND.includes(layer)
    ? []
    : [...LAYERS.slice(0, row + 1).flat(), 'client'].filter((name) => name !== layer);
  const patterns = [{ regex: '^(\\.\\./){2}', message: 'Import by layer name, as in #runtime/clock.' }];
  if (forbidden.length > 0) {
    patterns.push({
      regex: `^(#|(\\.\\./)+)(${forbidden.join('|')})/`,
      message: `Imports run one way: ${LAYERS.map((names) => names.join(', ')).join(' → ')}.`,
    });
  }
  return { files: [`${layer}/**/*.ts`], rules: { 'no-restricted-imports': ['error', { patterns }] } };
}

const ambient = 'Use the Clock or Random from runtime/, so that the simulator controls it.';

export default defineConfig(
  { ignores: ['dist', '.tools', '.weir', 'proto/generated'] },
  js.configs.recommended,
  typescript.configs.recommended,
  { rules: { 'no-undef': 'off', '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }] } },
  {
    files: [...SOURCE.map((layer) => `${layer}/**/*.ts`), 'console/**/*.{ts,tsx}'],
    ignores: ['**/generated/**'],
    extends: [typescript.configs.recommendedTypeCheckedOnly],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/prefer-promise-reject-errors': 'off',
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
    },
  },
  {
    files: ['bin/weir'],
    languageOptions: { sourceType: 'commonjs' },
    rules: { '@typescript-eslint/no-require-imports': 'off' },
  },
  SOURCE.map(importRule),
  {
    files: SOURCE.filter((layer) => ![...COMMAND, 'client', 'proto'].includes(layer)).map(
      (layer) => `${layer}/**/*.ts`,
    ),
    ignores: ['runtime/node/**'],
    rules: {
      'no-restricted-globals': [
        'error',
        ...['setTimeout', 'setInterval', 'setImmediate', 'performance'].map((name) => ({ name, message: ambient })),
      ],
      'no-restricted-properties': [
        'error',
        { object: 'Date', property: 'now', message: ambient },
        { object: 'Math', property: 'random', message: ambient },
        { object: 'AbortSignal', property: 'timeout', message: ambient },
      ],
    },
  },
);
