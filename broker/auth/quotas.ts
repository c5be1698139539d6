/** The administration of quotas. `Meters` enforces them. */
import type { QuotaEntity, QuotaRow } from '#metadata/rows';
import type { View } from '#metadata/types';
import { invalid, type WeirError } from '#runtime/errors';
import type { Access } from '../access/access.ts';
import { CLUSTER } from '../access/model.ts';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import { attempt, type Outcome, quoted } from '../topics/outcome.ts';
import { changeEverywhere } from './changes.ts';
import { MAX_CHANGES, MAX_NAME_BYTES, MAX_QUOTAS } from './limits.ts';
import { QUOTA_KEYS, quotaIdOf } from './meters.ts';

const KEYS: readonly string[] = Object.values(QUOTA_KEYS);

export interface QuotaChange {
  entity: QuotaEntity;
  /** A rate of null removes the quota. */
  edits: readonly { key: string; rate: number | null }[];
}

function bad(message: string): WeirError {
  return invalid('INVALID_REQUEST', message);
}

function rowAfter(view: View, { entity, edits }: QuotaChange): QuotaRow {
  const names = [entity.user, entity.clientId].filter((name) => name !== undefined);
  if (names.length === 0) throw bad('A quota is for a user, a client id or both');
  if (names.some((name) => name === '' || Buffer.byteLength(name ?? '') > MAX_NAME_BYTES)) {
    throw bad(`A name in a quota has 1 to ${MAX_NAME_BYTES} bytes`);
  }
  if (new Set(edits.map(({ key }) => key)).size < edits.length) throw bad('A quota is named twice');
  const id = quotaIdOf(entity);
  const rates = { ...view.quotas.get(id)?.rates };
  for (const { key, rate } of edits) {
    if (!KEYS.includes(key)) throw bad(`There is no quota ${quoted(key)}, only ${KEYS.join(', ')}`);
    if (rate === null) delete rates[key];
    else if (Number.isInteger(rate) && rate > 0) rates[key] = rate;
    else throw bad(`${key} must be a whole number above 0`);
  }
  return { id, entity: JSON.parse(id) as QuotaEntity, rates };
}

export class Quotas {
  constructor(
    private readonly context: BrokerContext,
    private readonly access: Access,
  ) {}

  list(principal: Principal): QuotaRow[] {
    this.access.require(principal, 'describe-configs', CLUSTER);
    return [...this.context.metadata.view.quotas.all()];
  }

  /** One metadata entry, in which each entity succeeds or fails on its own. */
  async alter(
    principal: Principal,
    changes: readonly QuotaChange[],
    { validateOnly = false }: { validateOnly?: boolean } = {},
  ): Promise<Outcome<void>[]> {
    this.access.require(principal, 'alter-configs', CLUSTER);
    if (changes.length > MAX_CHANGES) {
      throw invalid('POLICY_VIOLATION', `One request may change at most ${MAX_CHANGES} quotas`);
    }
    const ids = changes.map(({ entity }) => quotaIdOf(entity));
    const outcomes = await changeEverywhere(this.context, (draft, view) => {
      let count = view.quotas.size;
      const decide = (change: QuotaChange): void => {
        const row = rowAfter(view, change);
        if (ids.indexOf(row.id) !== ids.lastIndexOf(row.id)) throw bad('The entity is named twice');
        const [exists, isEmpty] = [view.quotas.get(row.id) !== undefined, Object.keys(row.rates).length === 0];
        if (!exists && !isEmpty && count++ >= MAX_QUOTAS) {
          throw invalid('POLICY_VIOLATION', `At most ${MAX_QUOTAS} entities may have quotas`);
        }
        if (validateOnly) return;
        if (!isEmpty) draft.put('quotas', row);
        else if (exists) draft.delete('quotas', [row.id]);
      };
      return changes.map((change) => attempt(() => decide(change)));
    });
    changes.forEach(({ edits }, index) => {
      if (validateOnly || outcomes[index]) return;
      const resource = { type: 'quota', name: ids[index]! };
      this.access.audit(principal, { action: 'quota.alter', resource, details: { edits } });
    });
    return outcomes;
  }
}
