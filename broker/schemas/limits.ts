import { KiB, MiB } from '#runtime/sizes';

export const MAX_SCHEMA_BYTES = MiB;
/** Of JSON objects and arrays. A level of Avro records takes three or four. */
export const MAX_SCHEMA_DEPTH = 200;
export const MAX_ANNOTATION_BYTES = 64 * KiB;
export const MAX_NAME_LENGTH = 512;
export const MAX_REFERENCES = 100;
/** A schema with all that it refers to, directly or not. */
export const MAX_LINKED_SCHEMAS = 500;
export const MAX_LINKED_BYTES = 8 * MiB;

/** Ids take four bytes in a record, and Java clients read them as signed. */
export const MAX_NUMBER = 2 ** 31 - 1;
export const MAX_VERSIONS_PER_SUBJECT = 10_000;
export const MAX_VERSIONS = 100_000;
export const MAX_STORED_BYTES = 256 * MiB;
export const MAX_LISTED_SCHEMAS = 1000;
export const MAX_LISTED_BYTES = 32 * MiB;

export const MAX_SCHEMAS_PER_BATCH = 100;
export const MAX_RECORD_DEPTH = 100;
export const MAX_DECODED_BYTES = MiB;
export const MAX_CAUSES = 10;

/** Processor time for one schema, comparison, batch or decoding. */
export const MAX_JOB_MS = 2000;
export const MAX_EVALUATOR_HEAP_MIB = 512;
export const MAX_WAITING_JOBS = 10_000;
export const MAX_WAITING_SCHEMA_BYTES = 128 * MiB;
export const METADATA_TIMEOUT_MS = 15_000;
