/** The text of a lease. It names its record, so any broker can tell where to settle it. */

export interface LeaseName {
  subscriptionId: number;
  partition: number;
  offset: number;
  serial: number;
}

const MAX_LEASE_LENGTH = 64;
const DOT = 0x2e;
const ZERO = 0x30;

/** What the leases of one subscription in one partition start with. */
export function leasePrefix(subscriptionId: number, partition: number): string {
  return `${subscriptionId}.${partition}.`;
}

/** It runs for every settlement, where a regular expression would cost more than the settling. */
export function parseLease(text: string): LeaseName | undefined {
  if (text.length > MAX_LEASE_LENGTH) return undefined;
  const lease = { subscriptionId: 0, partition: 0, offset: 0, serial: 0 };
  let field = 0;
  let value = -1;
  for (let at = 0; at <= text.length; at++) {
    const code = at < text.length ? text.charCodeAt(at) : DOT;
    if (code >= ZERO && code <= ZERO + 9) {
      value = Math.max(value, 0) * 10 + (code - ZERO);
      continue;
    }
    if (code !== DOT || value < 0 || value > Number.MAX_SAFE_INTEGER) return undefined;
    if (field === 0) lease.subscriptionId = value;
    else if (field === 1) lease.partition = value;
    else if (field === 2) lease.offset = value;
    else lease.serial = value;
    field++;
    value = -1;
  }
  return field === 4 ? lease : undefined;
}
