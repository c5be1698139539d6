/** The text of a lease. It names its record, so any broker can tell where to settle it. */

export interface LeaseName {
  subscriptionId: number;
  partition: number;
  offset: number;
  serial: number;
}

const LEASE = /^(\d{1,15})\.(\d{1,9})\.(\d{1,16})\.(\d{1,16})$/;

/** What the leases of one subscription in one partition start with. */
export function leasePrefix(subscriptionId: number, partition: number): string {
  return `${subscriptionId}.${partition}.`;
}

export function parseLease(text: string): LeaseName | undefined {
  const match = LEASE.exec(text);
  if (!match) return undefined;
  return { subscriptionId: +match[1]!, partition: +match[2]!, offset: +match[3]!, serial: +match[4]! };
}
