import { type JsonObject, isObject, withSortedKeys } from './format.ts';

function idOf(node: unknown): string | undefined {
  const id = isObject(node) ? (node.$id ?? node.id) : undefined;
  return typeof id === 'string' ? id.replace(/#$/, '') : undefined;
}

function against(base: string | undefined, address: string): string {
  return URL.canParse(address, base) ? new URL(address, base).href : address;
}

/** A JSON schema and its references, in which a `$ref` can be followed. */
export class SchemaDocuments {
  private readonly byAddress = new Map<string, unknown>();
  /** The document, or the part with an id of its own, that each object is in. */
  private readonly homes = new Map<unknown, unknown>();
  private readonly anchors = new Map<unknown, Map<string, unknown>>();
  private readonly bases: (string | undefined)[];

  constructor(
    readonly root: unknown,
    named: ReadonlyMap<string, unknown>,
  ) {
    const documents = [root, ...named.values()];
    this.bases = documents.map(idOf);
    for (const [name, document] of named) for (const each of this.addressesOf(name)) this.byAddress.set(each, document);
    for (const document of documents) this.index(document, document);
  }

  /** A reference's name is relative to the id of whichever document uses it. */
  addressesOf(name: string): Set<string> {
    return new Set([name, ...this.bases.map((base) => against(base, name))]);
  }

  /** What the `$ref` of `node` points at. Undefined if that cannot be told. */
  target(node: JsonObject): unknown {
    const [address = '', fragment = ''] = String(node.$ref).split('#');
    const home = this.homes.get(node);
    const document = address ? (this.byAddress.get(against(idOf(home), address)) ?? this.byAddress.get(address)) : home;
    if (fragment !== '' && !fragment.startsWith('/')) return this.anchors.get(document)?.get(fragment);
    const steps = decodeURIComponent(fragment).split('/').slice(1);
    return steps.reduce<unknown>(
      (at, step) => (at as JsonObject | undefined)?.[step.replaceAll('~1', '/').replaceAll('~0', '~')],
      document,
    );
  }

  /** A text that is equal for two parts only if they, and all that their `$ref`s lead to, are. */
  expanded(part: unknown): string {
    const parts = new Set([part]);
    const collect = (node: unknown): void => {
      if (isObject(node) && typeof node.$ref === 'string') parts.add(this.target(node));
      if (typeof node === 'object' && node !== null) Object.values(node).forEach(collect);
    };
    for (const each of parts) collect(each);
    return withSortedKeys([...parts]);
  }

  private index(node: unknown, outer: unknown): void {
    if (typeof node !== 'object' || node === null) return;
    const id = idOf(node);
    const isHome = id !== undefined && !id.startsWith('#');
    const home = isHome ? node : outer;
    if (isHome) this.byAddress.set(against(idOf(outer), id), node);
    const anchor = id?.startsWith('#') ? id.slice(1) : (node as JsonObject).$anchor;
    if (typeof anchor === 'string') {
      this.anchors.set(home, (this.anchors.get(home) ?? new Map<string, unknown>()).set(anchor, node));
    }
    this.homes.set(node, home);
    for (const child of Object.values(node)) this.index(child, home);
  }
}
