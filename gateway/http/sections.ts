import type { Section } from './routes.ts';

/** Everything that is served over HTTP, but for the vitals. The first section whose prefix fits takes a request. */
export const SECTIONS: Section[] = [];
