import { registryRefusal } from './registry/answers.ts';
import { type Section, jsonReply, textReply } from './routes.ts';

/** Everything that is served over HTTP, but for the vitals. The first section whose prefix fits takes a request. */
export const SECTIONS: Section[] = [
  {
    prefix: '/registry',
    hosts: 'any',
    routes: async (broker) => (await import('./registry/routes.ts')).registryRoutes(broker),
    refusal: registryRefusal,
  },
  {
    prefix: '/api',
    hosts: 'known',
    routes: async (broker) => (await import('./console/routes.ts')).apiRoutes(broker),
    refusal: ({ status, code, message }) => jsonReply({ code, message }, status),
  },
  {
    prefix: '',
    hosts: 'known',
    routes: async () => (await import('./console/files.ts')).fileRoutes(),
    refusal: ({ status, message }) => textReply(status, message),
  },
];
