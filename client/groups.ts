import type * as wire from '#proto/generated/weir/v1/group_pb';
import { GroupService } from '#proto/generated/weir/v1/group_pb';
import { type PartitionOffset, type Position, wirePosition } from './arguments.ts';
import type { Link } from './link.ts';
import { pagesOf, type Plain, plain } from './plain.ts';

export type Group = Plain<wire.Group>;
export type GroupDescription = Group & Omit<Plain<wire.DescribeGroupResponse>, 'group'>;

const { method } = GroupService;

/** Consumer groups, whether their members speak gRPC or Kafka's protocol. */
export class Groups {
  constructor(private readonly link: Link) {}

  async list(): Promise<Group[]> {
    const groups: Group[] = [];
    for await (const page of pagesOf((pageToken) => this.link.call(method.listGroups, { pageToken }))) {
      groups.push(...plain(page.groups));
    }
    return groups;
  }

  /** Its members, positions and lag. */
  async describe(group: string): Promise<GroupDescription> {
    const { group: summary, ...details } = plain(await this.link.call(method.describeGroup, { group }));
    return { ...summary!, ...details };
  }

  /** Sets where a group without members goes on in a topic. The group is made if it is new. */
  async reset(group: string, options: { topic: string; to: Position; dryRun?: boolean }): Promise<PartitionOffset[]> {
    const request = { group, topic: options.topic, to: wirePosition(options.to), dryRun: options.dryRun };
    return plain((await this.link.call(method.resetGroupOffsets, request)).offsets);
  }

  /** Forgets the group's positions in a topic that none of its members reads. */
  async forget(group: string, options: { topic: string }): Promise<void> {
    await this.link.call(method.deleteGroupOffsets, { group, topic: options.topic });
  }

  /** Deletes a group that has no members, with its positions. */
  async delete(group: string): Promise<void> {
    await this.link.callOnce(method.deleteGroup, { group });
  }
}
