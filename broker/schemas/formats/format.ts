import { MAX_CAUSES, MAX_SCHEMA_DEPTH } from '../limits.ts';
import type { Source } from '../types.ts';

/** A schema that its library has accepted. Its methods throw a plain Error that names the cause. */
export interface Compiled {
  /** What is stored and served. */
  readonly text: string;
  /** Equal for schemas that differ only in layout. Undefined if only the normal form can be compared. */
  readonly exactForm: string | undefined;
  readonly normalForm: string;
  /** The form for `format=serialized`, if the language has one. */
  serialized?(): string;
  /** Why this schema cannot read all that `writer`, of the same language, can write. */
  causesAgainst(writer: this): string[];
  /** `payload` is what follows the schema id. */
  check(payload: Buffer): void;
  /** The JSON of a payload that has passed `check`. */
  decode(payload: Buffer): string;
}

export type Compile = (source: Source) => Compiled;

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function checkDepth(value: unknown, left: number): void {
  if (typeof value !== 'object' || value === null) return;
  if (left === 0) throw new Error(`it is nested more than ${MAX_SCHEMA_DEPTH} deep`);
  for (const child of Object.values(value)) checkDepth(child, left - 1);
}

export function parseJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  checkDepth(value, MAX_SCHEMA_DEPTH);
  return value;
}

/** Drops the space between tokens. Parsing and printing would round numbers above 2^53. */
export function minified(json: string): string {
  return json.replace(/("[^"\\]*(?:\\.[^"\\]*)*")|\s+/g, '$1');
}

export function withSortedKeys(value: unknown): string {
  return JSON.stringify(value, (_, each: unknown) =>
    isObject(each) ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1))) : each,
  );
}

/** Remembers the verdict on each pair of a comparison. A pair that is met again inside itself counts as compatible. */
export class PairMemo<Node> {
  private readonly verdicts = new Map<Node, Map<Node, string[]>>();
  /** The pairs found compatible, in order. */
  private readonly passed: [Node, Node][] = [];

  causes(reader: Node, writer: Node, compare: () => string[]): string[] {
    const known = this.verdicts.get(reader) ?? new Map<Node, string[]>();
    this.verdicts.set(reader, known);
    if (known.has(writer)) return known.get(writer)!;
    const passedBefore = this.passed.length;
    known.set(writer, []);
    const causes = [...new Set(compare())].slice(0, MAX_CAUSES);
    known.set(writer, causes);
    if (causes.length === 0) this.passed.push([reader, writer]);
    // What passed meanwhile may have counted on this pair.
    else for (const [one, other] of this.passed.splice(passedBefore)) this.verdicts.get(one)!.delete(other);
    return causes;
  }
}
