/** The Confluent Schema Registry's REST API. */
import type { Broker } from '#broker/create-broker';
import type { Scope, SubjectConfig } from '#broker/schemas/settings';
import { SCHEMA_TYPES, type SubjectVersion, type VersionRef } from '#broker/schemas/types';
import type { HttpRequest, Route } from '../routes.ts';
import { registryReply } from './answers.ts';
import { bodyOf, deletionOf, field, flag, idOf, pageOf, readOptionsOf, schemaOf, versionOf } from './requests.ts';

function route(method: Route['method'], path: string, answer: (request: HttpRequest) => unknown): Route {
  const handle: Route['handle'] = async (request) => registryReply(JSON.stringify(await answer(request)));
  return { method, path: `/registry${path}`, handle };
}

/** Answers with the schema itself. */
function textRoute(path: string, find: (request: HttpRequest) => Promise<SubjectVersion>): Route {
  return {
    method: 'GET',
    path: `/registry${path}`,
    handle: async (request) => registryReply((await find(request)).text),
  };
}

/** Clients take a schema without a type for Avro. */
function schemaShape({ schemaType, text, references, annotations }: SubjectVersion): object {
  return {
    schemaType: schemaType === 'AVRO' ? undefined : schemaType,
    references: references.length > 0 ? references : undefined,
    ...annotations,
    schema: text,
  };
}

function versionShape(found: SubjectVersion): object {
  const { subject, version, id, deleted } = found;
  return { subject, version, id, ...schemaShape(found), deleted: deleted || undefined };
}

function configShape({ compatibility, normalize }: SubjectConfig): object {
  return { compatibilityLevel: compatibility, normalize };
}

function paged<T>(request: HttpRequest, items: T[]): T[] {
  const { offset, limit } = pageOf(request);
  return items.slice(offset, offset + limit);
}

function subjectOf({ params }: HttpRequest): string {
  return params.subject!;
}

function listQueryOf(request: HttpRequest): { prefix: string } {
  // `:*:` stands for every context, and there is only one.
  return { ...readOptionsOf(request), prefix: (request.query.get('subjectPrefix') ?? '').replace(/^:\*:/, '') };
}

function schemaRoutes({ schemas }: Broker): Route[] {
  const find = (request: HttpRequest): Promise<SubjectVersion> =>
    schemas.schema(request.principal, idOf(request), readOptionsOf(request));
  const uses = (request: HttpRequest): Promise<{ subject: string }[]> =>
    schemas.usesOf(request.principal, idOf(request), readOptionsOf(request));
  return [
    route('GET', '', () => ({})),
    route('GET', '/contexts', () => ['.']),
    route('GET', '/schemas/types', () => SCHEMA_TYPES),
    route('GET', '/schemas', async (request) => {
      const query = { ...listQueryOf(request), ...pageOf(request), latestOnly: flag(request, 'latestOnly') };
      return (await schemas.list(request.principal, query)).map(versionShape);
    }),
    route('GET', '/schemas/ids/:id', async (request) => schemaShape(await find(request))),
    textRoute('/schemas/ids/:id/schema', find),
    route('GET', '/schemas/ids/:id/versions', async (request) => paged(request, await uses(request))),
    route('GET', '/schemas/ids/:id/subjects', async (request) =>
      paged(request, [...new Set((await uses(request)).map(({ subject }) => subject))].sort()),
    ),
  ];
}

function subjectRoutes({ schemas }: Broker): Route[] {
  const find = (request: HttpRequest): Promise<SubjectVersion> =>
    schemas.version(request.principal, subjectOf(request), versionOf(request), readOptionsOf(request));
  const verdict = async (request: HttpRequest, version?: VersionRef): Promise<object> => {
    const causes = await schemas.incompatibilities(
      request.principal,
      subjectOf(request),
      await schemaOf(request),
      version,
    );
    return { is_compatible: causes.length === 0, messages: flag(request, 'verbose') ? causes : undefined };
  };
  return [
    route('GET', '/subjects', async (request) =>
      paged(request, await schemas.subjects(request.principal, listQueryOf(request))),
    ),
    route('POST', '/subjects/:subject', async (request) => {
      const input = await schemaOf(request);
      return versionShape(await schemas.lookUp(request.principal, subjectOf(request), input, readOptionsOf(request)));
    }),
    route('DELETE', '/subjects/:subject', (request) =>
      schemas.deleteSubject(request.principal, subjectOf(request), deletionOf(request)),
    ),
    route('GET', '/subjects/:subject/versions', async (request) =>
      paged(request, await schemas.versions(request.principal, subjectOf(request), readOptionsOf(request))),
    ),
    route('POST', '/subjects/:subject/versions', async (request) => {
      const { id } = await schemas.register(request.principal, subjectOf(request), await schemaOf(request));
      return { id };
    }),
    route('GET', '/subjects/:subject/versions/:version', async (request) => versionShape(await find(request))),
    textRoute('/subjects/:subject/versions/:version/schema', find),
    route('GET', '/subjects/:subject/versions/:version/referencedby', async (request) =>
      paged(request, await schemas.referrers(request.principal, subjectOf(request), versionOf(request))),
    ),
    route('DELETE', '/subjects/:subject/versions/:version', (request) =>
      schemas.deleteVersion(request.principal, subjectOf(request), versionOf(request), deletionOf(request)),
    ),
    route('POST', '/compatibility/subjects/:subject/versions', (request) => verdict(request)),
    route('POST', '/compatibility/subjects/:subject/versions/:version', (request) =>
      verdict(request, versionOf(request)),
    ),
  ];
}

/** `suffix` is empty for the settings of the whole registry. */
function settingRoutes({ schemas }: Broker, suffix: string): Route[] {
  const scopeOf = (request: HttpRequest): Scope => (flag(request, 'defaultToGlobal') ? 'inherited' : 'own');
  return [
    route('GET', `/config${suffix}`, async (request) =>
      configShape(await schemas.settings.config(request.principal, request.params.subject, scopeOf(request))),
    ),
    route('PUT', `/config${suffix}`, async (request) => {
      const body = await bodyOf(request);
      const compatibility = field(body, 'compatibility', 'string') ?? field(body, 'compatibilityLevel', 'string');
      const config = { compatibility, normalize: field(body, 'normalize', 'boolean') };
      return schemas.settings.setConfig(request.principal, request.params.subject, config);
    }),
    route('DELETE', `/config${suffix}`, async ({ principal, params }) =>
      configShape(await schemas.settings.deleteConfig(principal, params.subject)),
    ),
    route('GET', `/mode${suffix}`, async (request) => ({
      mode: await schemas.settings.mode(request.principal, request.params.subject, scopeOf(request)),
    })),
    route('PUT', `/mode${suffix}`, async (request) => {
      const mode = field(await bodyOf(request), 'mode', 'string') ?? '';
      return schemas.settings.setMode(request.principal, request.params.subject, {
        mode,
        force: flag(request, 'force'),
      });
    }),
    route('DELETE', `/mode${suffix}`, ({ principal, params }) =>
      schemas.settings.deleteMode(principal, params.subject),
    ),
  ];
}

export function registryRoutes(broker: Broker): Route[] {
  return [
    ...schemaRoutes(broker),
    ...subjectRoutes(broker),
    ...settingRoutes(broker, ''),
    ...settingRoutes(broker, '/:subject'),
  ];
}
