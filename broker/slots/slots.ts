import type { Location, Node } from '#broker/cluster/types';
import type { BrokerContext } from '#broker/context';
import type { Host, Shard } from '#broker/streams/types';
import { assert, present } from '#runtime/assert';
import { withDeadline } from '#runtime/clock';
import { retriable } from '#runtime/errors';
import { asCoordinatorError, Slot, SLOT_WAIT_MS, type SlotState } from './slot.ts';

/** A feature's way to its state in the slots that this broker serves. */
export interface SlotFeature<State> {
  /**
   * The state in the slot of a group or transactional id. Rejects as `retriable`: NOT_COORDINATOR,
   * COORDINATOR_NOT_AVAILABLE or COORDINATOR_LOAD_IN_PROGRESS.
   */
  open(key: string): Promise<State>;
  /** The same, by the slot's shard. */
  openShard(shardId: number): Promise<State>;
  /** The state in a slot that is opening, for a feature that attached later. */
  of(slot: Slot): State;
  /** The state in every slot that this broker owns. Rejects if one cannot be opened, rather than leave it out. */
  openAll(): Promise<State[]>;
  /** The state in the slots that are open already. */
  opened(): State[];
}

/** The host of the coordinator slots. Each feature attaches its own state and journal section to every slot. */
export class Slots {
  private readonly host: Host<Slot>;
  private readonly makers: ((slot: Slot) => SlotState)[] = [];
  private hasOpened = false;

  constructor(private readonly context: BrokerContext) {
    this.host = context.shards.host('slot', (shard) => this.load(shard));
  }

  /** Call it while the broker is being assembled. `make` runs at each opening of a slot, before the replay. */
  attach<State extends SlotState>(make: (slot: Slot) => State): SlotFeature<State> {
    assert(!this.hasOpened, 'features attach before any slot opens');
    const states = new WeakMap<Slot, State>();
    this.makers.push((slot) => {
      const state = make(slot);
      states.set(slot, state);
      return state;
    });
    const stateOf = (slot: Slot): State => present(states.get(slot), `a feature's state in an open slot`);
    return {
      open: async (key) => stateOf(await this.open((await this.locate(key)).shardId)),
      openShard: async (shardId) => stateOf(await this.open(shardId)),
      of: stateOf,
      openAll: async () => (await Promise.all(this.ownedShardIds().map((id) => this.open(id)))).map(stateOf),
      opened: () => [...this.host.opened()].map(stateOf),
    };
  }

  /** The broker that serves the slot of `key`. */
  async coordinatorOf(key: string): Promise<Node> {
    const { leader } = await this.locate(key);
    if (!leader) throw retriable('COORDINATOR_NOT_AVAILABLE', 'the coordinator slot has no live owner');
    return leader;
  }

  /** A slot missing from a lagging replica proves nothing, so even a read goes on to make it. */
  async locate(key: string): Promise<Location> {
    const { directory, runtime } = this.context;
    const late = (): Error => retriable('COORDINATOR_NOT_AVAILABLE', 'the coordinator slot could not be made in time');
    try {
      return (
        directory.peekSlot(key) ?? (await withDeadline(runtime.clock, SLOT_WAIT_MS, directory.locateSlot(key), late))
      );
    } catch (error) {
      throw asCoordinatorError(error);
    }
  }

  private async open(shardId: number): Promise<Slot> {
    const serving = this.host.peek(shardId);
    if (serving) return serving;
    const opening = this.host.open(shardId).catch((error: unknown) => Promise.reject(asCoordinatorError(error)));
    const late = (): Error => retriable('COORDINATOR_LOAD_IN_PROGRESS', 'the coordinator is still loading its state');
    return withDeadline(this.context.runtime.clock, SLOT_WAIT_MS, opening, late);
  }

  private ownedShardIds(): number[] {
    const { directory } = this.context;
    return directory.slotShardIds().filter((id) => directory.locate(id)?.leader?.nodeId === directory.self.nodeId);
  }

  private async load(shard: Shard): Promise<Slot> {
    this.hasOpened = true;
    const slot = new Slot(this.context, shard);
    const states = this.makers.map((make) => make(slot));
    await shard.journal.open(states);
    shard.signal.throwIfAborted();
    for (const state of states) state.start();
    return slot;
  }
}
