import type { Handler } from './handler.ts';

export const topicRequests: readonly Handler[] = [];
