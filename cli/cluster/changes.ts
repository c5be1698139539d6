/** `weir cluster drain`, `move` and `recover` */
import { BrokerState, ClusterService, type LostBroker } from '#proto/generated/weir/v1/cluster_pb';
import { TopicService } from '#proto/generated/weir/v1/topic_pb';
import { type Remote, withBroker } from '../remote/call.ts';
import { counted, printResult } from '../remote/output.ts';
import { showProgress } from '../remote/progress.ts';
import { refusal } from '../settings/values.ts';
import type { DrainOptions, MoveOptions, RecoverOptions } from './command.ts';

const CLUSTER = ClusterService.method;
const ADVICE = 'it goes on; to see what holds it up, run: weir cluster status';

async function leftToDrain({ call }: Remote, nodeId: number): Promise<string | undefined> {
  const { brokers } = await call(CLUSTER.getClusterStatus, {});
  const rows = brokers.filter((broker) => broker.nodeId === nodeId);
  const broker = rows.at(-1);
  if (!broker || (rows.length === 1 && broker.state === BrokerState.DRAINED)) return undefined;
  if (broker.state === BrokerState.SERVING) throw refusal(`broker ${nodeId} has restarted, which ends a drain`);
  if (broker.state !== BrokerState.DRAINING) return `broker ${nodeId} does not answer`;
  if (broker.partitionCount + broker.slotCount === 0) return `broker ${nodeId} is still a mirror`;
  return `broker ${nodeId} has ${counted(broker.partitionCount, 'partition')} and ${counted(broker.slotCount, 'slot')} left`;
}

export function drain(nodeId: number, options: DrainOptions): Promise<void> {
  return withBroker(options, async (remote) => {
    await remote.call(CLUSTER.drainBroker, { nodeId });
    if (options.wait)
      await showProgress(() => leftToDrain(remote, nodeId), { timeoutMs: options.timeout, advice: ADVICE });
    printResult(options, { nodeId, state: options.wait ? 'drained' : 'draining' }, ({ state }) => [
      `Broker ${nodeId} is ${state}.${options.wait ? ' It can be stopped; a restart puts it back to work.' : ''}`,
    ]);
  });
}

interface Place {
  topic: string;
  partition: number;
}

async function leftToMove({ call }: Remote, { topic, partition }: Place, to: number): Promise<string | undefined> {
  // In this order, a move that ends between the two calls is not taken for one that was called off.
  const { moves, moveCount } = await call(CLUSTER.listPendingMoves, {});
  const described = await call(TopicService.method.describeTopic, { name: topic });
  const ownerId = described.partitions[partition]?.leaderNodeId;
  if (ownerId === to) return undefined;
  const isPending = moves.some((each) => each.topic === topic && each.partition === partition && each.toNodeId === to);
  if (ownerId === undefined) return 'it has no owner';
  if (isPending || moveCount > moves.length) return `broker ${ownerId} is handing it over`;
  throw refusal(`the partition is on broker ${ownerId}: the move was called off, or broker ${to} has left`);
}

export function move(place: Place, options: MoveOptions): Promise<void> {
  const { to, wait } = options;
  const name = `Partition ${place.partition} of topic ${place.topic}`;
  return withBroker(options, async (remote) => {
    await remote.call(CLUSTER.movePartition, { ...place, toNodeId: to });
    if (to === undefined) return printResult(options, { ...place, state: 'cancelled' }, () => [`${name} stays put.`]);
    if (wait) await showProgress(() => leftToMove(remote, place, to), { timeoutMs: options.timeout, advice: ADVICE });
    printResult(options, { ...place, nodeId: to, state: wait ? 'moved' : 'moving' }, () => [
      `${name} is ${wait ? 'on' : 'moving to'} broker ${to}.`,
    ]);
  });
}

function lossLine({ nodeId, atStake }: Pick<LostBroker, 'nodeId' | 'atStake'>): string {
  return `  broker ${nodeId}: ${atStake || 'nothing'}`;
}

export function recover(options: RecoverOptions): Promise<void> {
  const { nodeId: only, acceptLoss } = options;
  return withBroker(options, async ({ call }) => {
    const answer = await (acceptLoss ? call(CLUSTER.acceptLoss, { nodeId: only }) : call(CLUSTER.listLostBrokers, {}));
    const brokers = answer.brokers
      .filter(({ nodeId }) => nodeId === (only ?? nodeId))
      .map(({ nodeId, atStake }) => ({ nodeId, atStake }));
    printResult(options, { accepted: Boolean(acceptLoss), brokers }, () => {
      if (brokers.length === 0) return ['Nothing to give up: no partition waits for a lost disk.'];
      if (acceptLoss)
        return ['Gave up the unflushed writes of:', ...brokers.map(lossLine), 'Those partitions are opening again.'];
      return [
        'No running broker holds the unflushed writes of:',
        ...brokers.map(lossLine),
        'Nothing was changed. To lose nothing, start each such broker, or its mirror, on its old data folder.',
        `To give those writes up, run: weir cluster recover --accept-loss${only === undefined ? '' : ` --node-id ${only}`}`,
      ];
    });
  });
}
