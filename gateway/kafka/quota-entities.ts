import { quoted } from '#broker/topics/outcome';
import type { QuotaEntity } from '#metadata/rows';
import type { EntityData } from '#protocol/generated/describe-client-quotas';
import { invalid } from '#runtime/errors';

const FIELDS = new Map<string, keyof QuotaEntity>([
  ['user', 'user'],
  ['client-id', 'clientId'],
]);

/** The field that each part of an entity, or of a filter, is about. */
export function fieldsOf(parts: readonly { entityType: string }[]): (keyof QuotaEntity)[] {
  const fields = parts.map(({ entityType }) => {
    const field = FIELDS.get(entityType);
    if (!field) throw invalid('INVALID_REQUEST', `Quotas are for a user or a client-id, not ${quoted(entityType)}`);
    return field;
  });
  if (new Set(fields).size < fields.length) throw invalid('INVALID_REQUEST', 'An entity type is named twice');
  return fields;
}

export function entityOf(parts: readonly EntityData[]): QuotaEntity {
  return Object.fromEntries(fieldsOf(parts).map((field, index) => [field, parts[index]!.entityName]));
}

export function partsOf(entity: QuotaEntity): EntityData[] {
  return [...FIELDS].flatMap(([entityType, field]) => {
    const entityName = entity[field];
    return entityName === undefined ? [] : { entityType, entityName };
  });
}
