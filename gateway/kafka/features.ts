/** The feature levels that ApiVersions announces (KIP-584). Clients choose protocols by them. They cannot be changed. */
export const FEATURES: Readonly<Record<string, number>> = {
  // KIP-848: consumer groups with server-side assignment.
  'group.version': 1,
  // KIP-932 and KIP-1191: share groups, with dead-letter topics.
  'share.version': 2,
  // KIP-890: writes add their own partitions, and each transaction has its own epoch.
  'transaction.version': 2,
};
