import type { Method } from './method.ts';
import { clusterMethods } from './services/cluster.ts';
import { publishMethods } from './services/publish.ts';
import { streamMethods } from './services/streams.ts';
import { topicMethods } from './services/topics.ts';

/** Every method of `weir.v1`. The server and reflection know of no others. */
export const METHODS: readonly Method[] = [...clusterMethods, ...publishMethods, ...streamMethods, ...topicMethods];
