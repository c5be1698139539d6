/** The operations of `Groups`, made at whichever broker coordinates the group. */
import { retriable } from '#runtime/errors';
import type { Node } from '../cluster/types.ts';
import type { BrokerContext } from '../context.ts';
import type { Groups } from '../groups/groups.ts';
import type {
  JoinRequest,
  JoinResult,
  MemberClaim,
  PartitionPosition,
  SyncRequest,
  SyncResult,
  TopicPartition,
} from '../groups/types.ts';
import type { Principal } from '../principal.ts';
import { type Forwarding, type Repeat, throwFirst } from './forwarding.ts';

export interface GroupTarget {
  readonly principal: Principal;
  readonly groupId: string;
  readonly signal: AbortSignal;
  readonly timeoutMs?: number;
}

export type GroupCall<Request, Answer> = (target: GroupTarget, request: Request) => Promise<Answer>;

export class GroupCalls {
  readonly join: GroupCall<JoinRequest, JoinResult>;
  readonly sync: GroupCall<SyncRequest, SyncResult>;
  readonly heartbeat: GroupCall<MemberClaim, void>;
  readonly leave: GroupCall<string, void>;
  readonly commit: GroupCall<{ claim: MemberClaim; positions: readonly PartitionPosition[] }, void>;
  readonly positions: GroupCall<readonly TopicPartition[], PartitionPosition[]>;
  readonly deleteOffsets: GroupCall<readonly TopicPartition[], void>;
  readonly delete: GroupCall<null, void>;

  constructor(
    private readonly context: BrokerContext,
    private readonly forwarding: Forwarding,
    groups: Groups,
  ) {
    this.join = this.route('join', 'harmless', (...call) => groups.join(...call));
    this.sync = this.route('sync', 'harmless', (...call) => groups.sync(...call));
    this.heartbeat = this.route('heartbeat', 'harmless', (...call) => groups.heartbeat(...call));
    this.leave = this.route('leave', 'harmless', async (principal, groupId, memberId) =>
      throwFirst(await groups.leave(principal, groupId, [{ memberId, instanceId: null }])),
    );
    this.commit = this.route('commit', 'harmless', (...call) => groups.commitOffsets(...call).then(throwFirst));
    this.positions = this.route('positions', 'harmless', async (...call) => {
      const positions = await groups.fetchOffsets(...call);
      // Starting before a transaction's pending offset would repeat that transaction's work (KIP-447).
      if (!positions.some((position) => position.isUnstable)) return positions;
      throw retriable('UNSTABLE_OFFSET_COMMIT', "a transaction that moves the group's offsets has not ended");
    });
    this.deleteOffsets = this.route('deleteOffsets', 'harmless', (...call) =>
      groups.deleteOffsets(...call).then(throwFirst),
    );
    this.delete = this.route('deleteGroup', 'never', (principal, groupId) => groups.delete(principal, groupId));
  }

  route<Request, Answer>(
    name: string,
    repeat: Repeat,
    handler: (principal: Principal, groupId: string, request: Request) => Promise<Answer>,
  ): GroupCall<Request, Answer> {
    const { forwarding } = this;
    const { directory } = this.context;
    const remote = forwarding.serve(name, (principal, [groupId, request]: [string, Request]) =>
      handler(principal, groupId, request),
    );
    return ({ principal, groupId, signal, timeoutMs }, request) => {
      // Any broker makes a slot that is missing, and then says whether it is its own.
      const locate = (): Node | undefined => (directory.peekSlot(groupId) ?? { leader: directory.self }).leader;
      return forwarding.persist(locate, { repeat, signal, timeoutMs }, (node, limit) =>
        remote(principal, node, [groupId, request], limit),
      );
    };
  }
}
