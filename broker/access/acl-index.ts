/** The ACLs at one moment, arranged so that a decision costs a few lookups however many there are. */
import type { AclRow, ResourceType } from '#metadata/rows';
import type { Principal } from '../principal.ts';
import { canonicalHost } from './hosts.ts';
import { ANY_HOST, ANY_NAME, ANY_USER, type Operation, type Resource, coversOperation } from './model.ts';

/** The rules of one principal for one type of resource. */
interface Rules {
  readonly literal: Map<string, AclRow[]>;
  readonly prefixed: Map<string, AclRow[]>;
  readonly prefixLengths: Set<number>;
}

function applies(acl: AclRow, { host }: Principal, operation: Operation): boolean {
  return (acl.host === ANY_HOST || acl.host === canonicalHost(host)) && coversOperation(acl, operation);
}

export class AclIndex {
  private readonly byPrincipal = new Map<string, Partial<Record<ResourceType, Rules>>>();

  constructor(acls: Iterable<AclRow>) {
    for (const acl of acls) {
      const byType = this.byPrincipal.get(acl.principal) ?? {};
      this.byPrincipal.set(acl.principal, byType);
      const rules: Rules = (byType[acl.resourceType] ??= {
        literal: new Map(),
        prefixed: new Map(),
        prefixLengths: new Set(),
      });
      const byName = rules[acl.patternType];
      if (!byName.get(acl.resourceName)?.push(acl)) byName.set(acl.resourceName, [acl]);
      if (acl.patternType === 'prefixed') rules.prefixLengths.add(acl.resourceName.length);
    }
  }

  /** A rule that denies beats any that allows. Undefined if no rule applies. */
  verdict(principal: Principal, operation: Operation, { type, name }: Resource): AclRow['permission'] | undefined {
    let verdict: 'allow' | undefined;
    for (const { literal, prefixed, prefixLengths } of this.rulesOf(principal, type)) {
      const lists = [literal.get(name), literal.get(ANY_NAME)];
      for (const length of prefixLengths) lists.push(prefixed.get(name.slice(0, length)));
      for (const list of lists) {
        for (const acl of list ?? []) {
          if (!applies(acl, principal, operation)) continue;
          if (acl.permission === 'deny') return 'deny';
          verdict = 'allow';
        }
      }
    }
    return verdict;
  }

  /** Whether the operation is allowed on any resource of the type at all. */
  allowsSome(principal: Principal, operation: Operation, type: ResourceType): boolean {
    return this.rulesOf(principal, type)
      .flatMap(({ literal, prefixed }) => [...literal.keys(), ...prefixed.keys()])
      .some((name) => this.verdict(principal, operation, { type, name }) === 'allow');
  }

  private rulesOf({ name }: Principal, type: ResourceType): Rules[] {
    return [this.byPrincipal.get(name)?.[type], this.byPrincipal.get(ANY_USER)?.[type]].filter((rules) => !!rules);
  }
}
