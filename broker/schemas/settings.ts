/** The compatibility level and the mode of a subject or, where `subject` is undefined, of the whole registry. */
import type { Compatibility, RegistryMode, SubjectRow } from '#metadata/rows';
import type { Draft, View } from '#metadata/types';
import { invalid } from '#runtime/errors';
import type { Principal } from '../principal.ts';
import { quoted } from '../topics/outcome.ts';
import { GLOBAL, isAmong } from './catalog.ts';
import { type Ground, checkSubject } from './ground.ts';
import { MAX_VERSIONS } from './limits.ts';

const LEVELS = ['NONE', ...['BACKWARD', 'FORWARD', 'FULL'].flatMap((level) => [level, `${level}_TRANSITIVE`])];
const MODES = ['READWRITE', 'READONLY', 'READONLY_OVERRIDE', 'IMPORT'];

export interface SubjectConfig {
  compatibility: Compatibility;
  normalize?: boolean;
}

/** `own` refuses a subject that only inherits the setting. */
export type Scope = 'own' | 'inherited';

function oneOf(names: string[], text: string, code: string): string {
  const name = text.toUpperCase();
  if (!names.includes(name)) throw invalid(code, `${quoted(text)} is not one of ${names.join(', ')}`);
  return name;
}

function put(draft: Draft, view: View, id: string, fields: Partial<SubjectRow>): void {
  const before = view.subjects.get(id);
  if (!before && view.subjects.size >= MAX_VERSIONS) {
    throw invalid('OPERATION_NOT_PERMITTED', `At most ${MAX_VERSIONS} subjects have settings of their own`);
  }
  const row = { id, compatibility: null, normalize: null, mode: null, ...before, ...fields };
  if (row.compatibility === null && row.normalize === null && row.mode === null) draft.delete('subjects', [id]);
  else draft.put('subjects', row);
}

export class RegistrySettings {
  constructor(private readonly ground: Ground) {}

  async config(principal: Principal, subject: string | undefined, scope: Scope): Promise<SubjectConfig> {
    this.ground.require(principal, 'read', subject ?? GLOBAL);
    return await this.ground.read(() => this.configOf(subject ?? GLOBAL, scope));
  }

  async mode(principal: Principal, subject: string | undefined, scope: Scope): Promise<RegistryMode> {
    this.ground.require(principal, 'read', subject ?? GLOBAL);
    return await this.ground.read(() => this.modeOf(subject ?? GLOBAL, scope));
  }

  /** Changes only what is given, and returns that. */
  setConfig(
    principal: Principal,
    subject: string | undefined,
    { compatibility, normalize }: { compatibility?: string; normalize?: boolean },
  ): Promise<Partial<SubjectConfig>> {
    return this.change(principal, subject, 'schema.config', (draft, view, id) => {
      const fields: Partial<SubjectConfig> = normalize === undefined ? {} : { normalize };
      if (compatibility !== undefined || normalize === undefined) {
        fields.compatibility = oneOf(LEVELS, compatibility ?? '', 'INVALID_COMPATIBILITY') as Compatibility;
      }
      this.ground.catalog.requireWritable(id);
      put(draft, view, id, fields);
      return fields;
    });
  }

  /** Returns what was in force. */
  deleteConfig(principal: Principal, subject: string | undefined): Promise<SubjectConfig> {
    return this.change(principal, subject, 'schema.config.delete', (draft, view, id) => {
      const before = this.configOf(id, 'own');
      this.ground.catalog.requireWritable(id);
      put(draft, view, id, { compatibility: null, normalize: null });
      return before;
    });
  }

  /** Without `force`, IMPORT is only for a subject or a registry that has no live version. */
  setMode(
    principal: Principal,
    subject: string | undefined,
    request: { mode: string; force?: boolean },
  ): Promise<{ mode: RegistryMode }> {
    const { catalog } = this.ground;
    return this.change(principal, subject, 'schema.mode', (draft, view, id) => {
      const mode = oneOf(MODES, request.mode, 'INVALID_MODE') as RegistryMode;
      if (mode === 'IMPORT' && !request.force && catalog.modeOf(id) !== mode) {
        const rows = id === GLOBAL ? [...view.versions.all()] : catalog.bySubject.get(id);
        if (rows.some((row) => isAmong(row))) {
          throw invalid('OPERATION_NOT_PERMITTED', 'Cannot import among existing schemas without force=true');
        }
      }
      put(draft, view, id, { mode });
      return { mode };
    });
  }

  /** Returns what was in force. */
  deleteMode(principal: Principal, subject: string | undefined): Promise<{ mode: RegistryMode }> {
    return this.change(principal, subject, 'schema.mode.delete', (draft, view, id) => {
      const mode = this.modeOf(id, 'own');
      put(draft, view, id, { mode: null });
      return { mode };
    });
  }

  private configOf(id: string, scope: Scope): SubjectConfig {
    const { catalog, metadata } = this.ground;
    const own = metadata.view.subjects.get(id);
    if (scope === 'own' && id !== GLOBAL && (own?.compatibility ?? own?.normalize ?? null) === null) {
      throw invalid('CONFIG_NOT_FOUND', `Subject ${quoted(id)} has no compatibility level of its own`);
    }
    return { compatibility: catalog.compatibilityOf(id), normalize: catalog.normalizes(id) || undefined };
  }

  private modeOf(id: string, scope: Scope): RegistryMode {
    if (scope === 'own' && id !== GLOBAL && !this.ground.metadata.view.subjects.get(id)?.mode) {
      throw invalid('MODE_NOT_FOUND', `Subject ${quoted(id)} has no mode of its own`);
    }
    return this.ground.catalog.modeOf(id);
  }

  private async change<T extends object>(
    principal: Principal,
    subject: string | undefined,
    action: string,
    decide: (draft: Draft, view: View, id: string) => T,
  ): Promise<T> {
    const id = subject ?? GLOBAL;
    this.ground.require(principal, 'manage', id);
    if (subject !== undefined) checkSubject(subject);
    const result = await this.ground.change((draft, view) => decide(draft, view, id));
    this.ground.audit(principal, action, id, result);
    return result;
  }
}
