import type { QueueServices } from '../owner/site.ts';

/** What the side that takes requests is built on. It reaches partitions and coordinators only by calls. */
export type Front = Pick<QueueServices, 'context' | 'tasks' | 'catalog' | 'router' | 'holder'>;
