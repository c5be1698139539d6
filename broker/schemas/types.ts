import type { SchemaReference, SchemaType } from '#metadata/rows';

export const SCHEMA_TYPES: readonly SchemaType[] = ['AVRO', 'JSON', 'PROTOBUF'];

/** A schema as a client gives it. */
export interface SchemaInput {
  schemaType: SchemaType;
  text: string;
  references: SchemaReference[];
  /** Confluent's `metadata` and `ruleSet`, which are stored for clients and mean nothing to the broker. */
  annotations: Record<string, unknown>;
  /** Whether an earlier schema counts as the same if only its order of keys, or its options, differ. */
  normalize?: boolean;
}

export interface Registration extends SchemaInput {
  /** Both are for the mode IMPORT. */
  id?: number;
  version?: number;
}

export interface StoredSchema extends Omit<SchemaInput, 'normalize'> {
  id: number;
}

export interface SubjectVersion extends StoredSchema {
  subject: string;
  version: number;
  deleted: boolean;
}

export type VersionRef = number | 'latest';

export interface ReadOptions {
  /** Which versions count: by default the live ones. */
  among?: 'live' | 'all' | 'deleted';
  /** `serialized` gives a Protobuf schema as its descriptor in base64. */
  format?: 'serialized';
}

/** A soft deletion hides a version from its subject, and keeps its schema readable by id. */
export type Deletion = 'soft' | 'permanent';

export type Decoded = { schemaId: number; schemaType: SchemaType } & ({ json: string } | { problem: string });

/** All that is needed to compile a schema. */
export interface Source {
  schemaType: SchemaType;
  text: string;
  /** Each comes after those that it refers to. */
  dependencies: { name: string; text: string }[];
}
