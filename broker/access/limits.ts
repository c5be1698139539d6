export const MAX_ACLS = 100_000;
export const MAX_ACLS_PER_CHANGE = 1000;
export const MAX_FILTERS_PER_CHANGE = 100;
export const MAX_REPLAY_LIMITS = 10_000;
/** Of a principal, a host and a resource name in a rule. */
export const MAX_RULE_TEXT_BYTES = 512;

/** Audit events that wait to be written. Past this they go to the log alone. */
export const MAX_WAITING_EVENTS = 10_000;
export const MAX_EVENT_TEXT_LENGTH = 1024;
export const MAX_EVENT_BYTES = 16_384;
/** In each window, a broker records this many different events of a rationed kind, a tenth of them for one principal, and counts the rest. */
export const MAX_EVENTS_PER_WINDOW = 200;
export const RATION_WINDOW_MS = 10_000;
