/** JSON Schema, by Ajv. A `$ref` reaches only the schema itself and its references: nothing is fetched. */
import { Ajv, type AnySchema, type Options, type ValidateFunction } from 'ajv';
import AjvDraft4 from 'ajv-draft-04';
import { Ajv2019 } from 'ajv/dist/2019.js';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { RE2JS } from 're2js';
import type { Source } from '../types.ts';
import { type Compiled, isObject, minified, parseJson, withSortedKeys } from './format.ts';
import { SchemaDocuments } from './json-documents.ts';
import { inclusionCauses } from './json-inclusion.ts';

type Draft = new (options: Options) => Ajv;

const DRAFTS: [RegExp, Draft][] = [
  [/\/draft-04\//, AjvDraft4.default],
  [/\/2019-09\//, Ajv2019],
  [/\/2020-12\//, Ajv2020],
];
const UTF8 = new TextDecoder('utf-8', { fatal: true });

/** RE2 takes linear time. What it lacks, such as look-ahead, is left to JavaScript and the job's time limit. */
function patternOf(pattern: string): { test(text: string): boolean; toString(): string } {
  try {
    const linear = RE2JS.compile(RE2JS.translateRegExp(pattern));
    // Ajv tells patterns apart by their text.
    return { test: (text) => linear.test(text), toString: () => `re2:${pattern}` };
  } catch {
    return new RegExp(pattern, pattern.includes('\\p{') ? 'u' : '');
  }
}

const OPTIONS: Options = {
  strict: false,
  logger: false,
  validateFormats: false,
  ownProperties: true,
  inlineRefs: false,
  // Without it, 19.99 is no multiple of 0.01.
  multipleOfPrecision: 6,
  code: { optimize: false, regExp: Object.assign((pattern: string) => patternOf(pattern), { code: 'patternOf' }) },
};

/** One for each draft, because compiling a meta-schema costs far more than most schemas. */
const judges = new Map<Draft, Ajv>();

/** A schema and its references are all read by the schema's draft. */
function readDocument(text: string, Draft: Draft): AnySchema {
  const parsed = parseJson(text);
  if (typeof parsed === 'boolean') return parsed;
  if (!isObject(parsed)) throw new Error('it is not a JSON object');
  // `$async` is Ajv's own, and would make every record pass.
  const document = { ...parsed, $schema: undefined, $async: undefined };
  const judge = judges.get(Draft) ?? new Draft(OPTIONS);
  judges.set(Draft, judge);
  if (judge.validateSchema(document) !== true) throw new Error(judge.errorsText(judge.errors, { dataVar: '#' }));
  return document;
}

class JsonSchema implements Compiled {
  readonly text: string;
  readonly exactForm: string;
  readonly normalForm: string;
  private readonly documents: SchemaDocuments;
  private readonly validate: ValidateFunction;

  constructor({ text, dependencies }: Source) {
    const parsed = parseJson(text);
    const declared = isObject(parsed) && typeof parsed.$schema === 'string' ? parsed.$schema : '';
    const Draft = DRAFTS.find(([pattern]) => pattern.test(declared))?.[1] ?? Ajv;
    const root = readDocument(text, Draft);
    const named = new Map(dependencies.map((each) => [each.name, readDocument(each.text, Draft)]));
    this.documents = new SchemaDocuments(root, named);

    const ajv = new Draft({ ...OPTIONS, meta: false, validateSchema: false });
    if (Draft !== AjvDraft4.default) ajv.removeKeyword('id');
    for (const [name, document] of named) {
      ajv.addSchema(document, name);
      for (const address of this.documents.addressesOf(name)) ajv.refs[address] ??= ajv.schemas[name];
    }
    this.validate = ajv.compile(root);
    this.text = this.exactForm = minified(text);
    this.normalForm = withSortedKeys(parsed);
  }

  causesAgainst(writer: this): string[] {
    return inclusionCauses(this.documents, writer.documents, (pattern, text) => patternOf(pattern).test(text));
  }

  check(payload: Buffer): void {
    if (this.validate(parseJson(UTF8.decode(payload)))) return;
    const { instancePath, message, params } = this.validate.errors!.at(-1)!;
    const extra = 'additionalProperty' in params ? `, such as ${JSON.stringify(params.additionalProperty)}` : '';
    throw new Error(`${instancePath || 'it'} ${message}${extra}`);
  }

  decode(payload: Buffer): string {
    return UTF8.decode(payload);
  }
}

export function compile(source: Source): Compiled {
  return new JsonSchema(source);
}
