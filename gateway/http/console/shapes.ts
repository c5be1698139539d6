/** What the console's API answers. The page is compiled against these too, so this file imports nothing. */

export interface Page<Item> {
  items: Item[];
  /** The `after` of the next page. */
  next: string | null;
}

export interface ClusterView {
  clusterId: string;
  mode: string;
  nodeId: number;
  etcdProblem: string | null;
  bucketProblem: string | null;
  brokers: {
    nodeId: number;
    zone: string | null;
    kafka: string;
    state: string;
    controller: boolean;
    mirrorNodeId: number | null;
    partitions: number;
    slots: number;
  }[];
  unavailableCount: number;
  /** The first few. */
  unavailable: { topic: string | null; partition: number; cause: string; next: string }[];
}

export interface PulseView {
  nodeId: number;
  atMs: number;
  recordsIn: number;
  bytesIn: number;
  recordsOut: number;
  bytesOut: number;
  walUsedBytes: number;
  walSizeBytes: number;
  unflushedAgeSeconds: number;
  groupLag: number;
  queueReady: number;
}

export interface PartitionView {
  partition: number;
  leaderNodeId: number | null;
  mirrorNodeId: number | null;
  /** Absent while the partition is unavailable. */
  extent?: { startOffset: number; endOffset: number; sizeBytes: number };
}

export interface TopicItem {
  name: string;
  partitions: number;
  unavailable: number;
  offsets: number;
  sizeBytes: number;
  configs: Record<string, string>;
}

export interface TopicView {
  summary: TopicItem;
  partitions: PartitionView[];
}

/** A key or a value, made fit to show. */
export interface Content {
  form: 'text' | 'hex' | 'decoded';
  text: string;
  sizeBytes: number;
  isCut: boolean;
  /** Which schema decoded it. */
  schema?: string;
}

export interface RecordContents {
  key: Content | null;
  value: Content | null;
  headers: { key: string; value: Content | null }[];
  headerCount: number;
}

export interface RecordsView {
  records: (RecordContents & { offset: number; timestamp: number })[];
  /** The offsets that this page covers, and those of the partition. Both ends are exclusive. */
  fromOffset: number;
  nextOffset: number;
  startOffset: number;
  endOffset: number;
}

export interface LagView {
  lag: number;
  skew: number;
  retentionLeftMs: number | null;
}

export interface GroupItem {
  groupId: string;
  type: string;
  state: string;
  /** Absent if it could not be measured. */
  stats?: LagView;
}

export interface GroupView extends GroupItem {
  members: readonly {
    memberId: string;
    clientId: string;
    clientHost: string;
    partitions: { topic: string; partition: number }[];
  }[];
  stats: LagView & {
    partitions: { topic: string; partition: number; committedOffset: number; endOffset: number; lag: number }[];
  };
}

export interface ResetRequest {
  topic: string;
  /** A number is a time, in epoch milliseconds. */
  to: 'earliest' | 'latest' | number | { partition: number; offset: number }[];
  effect: 'plan' | 'store';
}

export interface QueueView {
  name: string;
  topic: string;
  paused: boolean;
  settings: { mode: string; leaseMs: number; maxAttempts: number; deadLetterTopic: string };
  /** Absent if a partition did not answer. */
  stats?: Record<
    'ready' | 'inFlight' | 'delayed' | 'oldestAgeMs' | 'acked' | 'retried' | 'deadLettered' | 'workers',
    number
  > & { warnings: string[] };
}

export interface LetterView extends RecordContents {
  id: string;
  attempts: number;
  reason: string;
  lastError: string;
  deadAtMs: number;
}
