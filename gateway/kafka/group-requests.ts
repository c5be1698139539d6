import type { Handler } from './handler.ts';

export const groupRequests: readonly Handler[] = [];
