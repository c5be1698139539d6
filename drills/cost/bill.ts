/** Monthly bills. Weir's rests on measured ratios; Kafka's and SQS's follow from how they work. */
import type { Prices } from './options.ts';

export interface Workload {
  bytesPerSecond: number;
  recordBytes: number;
  retentionSeconds: number;
  consumers: number;
  brokers: number;
}

/** What one durability setting was seen to use. */
export interface Usage {
  /** For each broker, per second. Those that cost as much as a PUT, and as a GET. */
  putRate: number;
  getRate: number;
  /** For each byte of a value. */
  storedBytes: number;
  mirroredBytes: number;
}

export const ITEMS = [
  'Brokers',
  'etcd or controllers',
  'Disks',
  'Bucket storage',
  'Requests',
  'Between zones',
] as const;
export type Bill = Partial<Record<(typeof ITEMS)[number], number>>;

const MONTH_SECONDS = 730 * 3600;
const GB = 1e9;
const QUORUM = 3;
/** With three zones, this share of clients is in another zone than the partition's owner. */
const ELSEWHERE = 2 / 3;
const WEIR = { diskGb: 10, segmentBytes: 16 * 2 ** 20 };
const KAFKA = { replicas: 3, diskFill: 0.75 };
const SQS = { batch: 10, chunkBytes: 65_536 };

export const ASSUMPTIONS =
  `Three zones, with clients spread over them. A Weir broker has ${WEIR.diskGb} GB of disk, and Weir's consumers read from the owner's zone. ` +
  `Kafka keeps ${KAFKA.replicas} replicas on disks ${100 * KAFKA.diskFill}% full, with no tiered storage, and its consumers read in their own zone. ` +
  `SQS has a queue for each consumer and full batches of ${SQS.batch}, and keeps nothing for replay.`;

export const totalOf = (bill: Bill): number => Object.values(bill).reduce((sum, cost) => sum + cost, 0);

const monthlyGb = ({ bytesPerSecond }: Workload): number => (bytesPerSecond * MONTH_SECONDS) / GB;
const retainedGb = ({ bytesPerSecond, retentionSeconds }: Workload): number => (bytesPerSecond * retentionSeconds) / GB;

export function weirBill(work: Workload, usage: Usage, prices: Prices): Bill {
  // The measured rate is that of flushing by time. Each full segment adds an object and a metadata entry, and merging
  // reads it and writes as much again.
  const segmentRate = (work.bytesPerSecond * usage.storedBytes) / WEIR.segmentBytes;
  const puts = work.brokers * usage.putRate + 4 * segmentRate;
  const gets = work.brokers * usage.getRate + segmentRate;
  const crossings = ELSEWHERE * (1 + work.consumers) * usage.storedBytes + usage.mirroredBytes;
  return {
    Brokers: work.brokers * prices.broker,
    'etcd or controllers': QUORUM * prices.quorum,
    Disks: work.brokers * WEIR.diskGb * prices.disk,
    'Bucket storage': retainedGb(work) * usage.storedBytes * prices.storage,
    Requests: ((puts * prices.put + gets * prices.get) * MONTH_SECONDS) / 1000,
    'Between zones': monthlyGb(work) * crossings * prices.transfer,
  };
}

/** Kafka stores the same batches as Weir, so `storedBytes` is the measured one. */
export function kafkaBill(work: Workload, { storedBytes }: Pick<Usage, 'storedBytes'>, prices: Prices): Bill {
  return {
    Brokers: Math.max(KAFKA.replicas, work.brokers) * prices.broker,
    'etcd or controllers': QUORUM * prices.quorum,
    Disks: ((retainedGb(work) * storedBytes * KAFKA.replicas) / KAFKA.diskFill) * prices.disk,
    'Between zones': monthlyGb(work) * storedBytes * (ELSEWHERE + KAFKA.replicas - 1) * prices.transfer,
  };
}

/** A batch is sent, received and deleted. Each 64 KiB of the first two counts as a request. */
export function sqsBill({ bytesPerSecond, recordBytes, consumers }: Workload, prices: Prices): Bill {
  const batches = (bytesPerSecond / recordBytes / SQS.batch) * MONTH_SECONDS * Math.max(1, consumers);
  const requestsEach = 2 * Math.ceil((SQS.batch * recordBytes) / SQS.chunkBytes) + 1;
  return { Requests: (batches * requestsEach * prices.sqs) / 1e6 };
}
