/** Group configs. They live in the metadata, so any broker serves them, and they need no group to exist. */
import type { Draft, View } from '#metadata/types';
import { present } from '#runtime/assert';
import { invalid } from '#runtime/errors';
import type { BrokerContext } from '../context.ts';
import type { Principal } from '../principal.ts';
import type { ConfigDescription, ConfigValue } from '../topics/config-values.ts';
import { withTimeout } from '../topics/deadline.ts';
import type { ConfigChange } from '../topics/decisions.ts';
import { asRefusal, attempt, type Outcome } from '../topics/outcome.ts';
import { applyEdits } from '../topics/topic-configs.ts';
import { GROUP_CONFIGS } from './config-table.ts';
import { MAX_CONFIG_CHANGES, MAX_CONFIGURED_GROUPS } from './limits.ts';
import type { EpochGroupType } from './types.ts';
import { checkGroupId } from './validation.ts';

export type Configs = Readonly<Record<string, string>>;

/** Drafts what follows from a group's new configs, in the same entry. It may refuse them, before it drafts. */
export type ConfigFollower = (
  draft: Draft | undefined,
  view: View,
  change: { groupId: string; configs: Configs },
) => void;

export function configsOf(view: View, groupId: string): Configs {
  return view.groups.get(groupId)?.configs ?? {};
}

export function configValue(configs: Configs, name: string): string {
  return configs[name] ?? present(GROUP_CONFIGS.get(name), name).defaultValue;
}

export function timingOf(configs: Configs, type: EpochGroupType): { sessionTimeoutMs: number; intervalMs: number } {
  return {
    sessionTimeoutMs: Number(configValue(configs, `${type}.session.timeout.ms`)),
    intervalMs: Number(configValue(configs, `${type}.heartbeat.interval.ms`)),
  };
}

export class GroupConfigs {
  private readonly followers: ConfigFollower[] = [];

  constructor(
    private readonly context: BrokerContext,
    private readonly stop: AbortSignal,
  ) {}

  follow(follower: ConfigFollower): void {
    this.followers.push(follower);
  }

  /** The groups that have a config set. */
  list(_principal: Principal): string[] {
    return Array.from(this.context.metadata.view.groups.all(), ({ id }) => id).sort();
  }

  describe(_principal: Principal, groupId: string): ConfigDescription[] {
    checkName(groupId);
    const configs = configsOf(this.context.metadata.view, groupId);
    return Array.from(GROUP_CONFIGS, ([name, { rule, defaultValue, brokerName, documentation }]) => {
      const synonyms: ConfigValue[] = [{ name: brokerName ?? name, value: defaultValue, source: 'default' }];
      if (configs[name] !== undefined) synonyms.unshift({ name, value: configs[name], source: 'group' });
      return { ...synonyms[0]!, name, type: rule.type, readOnly: false, documentation, synonyms };
    });
  }

  /** One metadata entry, in which each group succeeds or fails on its own. */
  async configure(
    _principal: Principal,
    changes: readonly ConfigChange[],
    { validateOnly = false }: { validateOnly?: boolean } = {},
  ): Promise<Outcome<void>[]> {
    if (changes.length === 0) return [];
    const { metadata, runtime } = this.context;
    const decideAll = (draft: Draft, view: View): Outcome<void>[] =>
      changes.map((change) =>
        changes.some((other) => other !== change && other.name === change.name)
          ? invalid('INVALID_REQUEST', 'The group is named twice')
          : attempt(() => this.decide(validateOnly ? undefined : draft, view, change)),
      );
    try {
      if (changes.length > MAX_CONFIG_CHANGES) {
        throw invalid('POLICY_VIOLATION', `One request may configure at most ${MAX_CONFIG_CHANGES} groups`);
      }
      const limit = { clock: runtime.clock, stop: this.stop };
      return await withTimeout(limit, (signal) => metadata.change(decideAll, { signal }));
    } catch (error) {
      const refusal = asRefusal(error);
      return changes.map(() => refusal);
    }
  }

  private decide(draft: Draft | undefined, view: View, { name: groupId, mode, edits }: ConfigChange): void {
    checkName(groupId);
    const before = mode === 'replace' ? {} : configsOf(view, groupId);
    const configs = applyEdits(before, edits, { noun: 'group', specs: GROUP_CONFIGS });
    for (const type of ['consumer', 'share'] as const) {
      const { sessionTimeoutMs, intervalMs } = timingOf(configs, type);
      if (intervalMs < sessionTimeoutMs) continue;
      throw invalid('INVALID_CONFIG', `${type}.heartbeat.interval.ms must be below ${type}.session.timeout.ms`);
    }
    const isStored = view.groups.get(groupId) !== undefined;
    if (!isStored && view.groups.size >= MAX_CONFIGURED_GROUPS) {
      throw invalid('POLICY_VIOLATION', `At most ${MAX_CONFIGURED_GROUPS} groups may have configs`);
    }
    for (const follower of this.followers) follower(draft, view, { groupId, configs });
    if (Object.keys(configs).length > 0) draft?.put('groups', { id: groupId, configs });
    else if (isStored) draft?.delete('groups', [groupId]);
  }
}

function checkName(groupId: string): void {
  if (groupId === '') throw invalid('INVALID_REQUEST', 'Group configs need the id of a group');
  checkGroupId(groupId);
}
