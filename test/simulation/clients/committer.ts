import { offsetCommitApi } from '#protocol/generated/offset-commit';
import { offsetFetchApi } from '#protocol/generated/offset-fetch';
import type { CommitModel } from '../checker/commits.ts';
import type { Client } from './client.ts';

/** Commits the partition's known end. Undefined unless that was acknowledged. */
export async function commitOffset(client: Client, model: CommitModel): Promise<true | undefined> {
  const { groupId, partition } = model;
  const connection = await client.coordinatorOf(groupId);
  if (!connection) return undefined;
  const commit = model.beginCommit(partition.knownEnd, connection.witness);
  const wanted = {
    partitionIndex: partition.index,
    committedOffset: commit.offset,
    committedMetadata: `${commit.serial}`,
  };
  const topics = [{ name: partition.topic.plan.name, partitions: [wanted] }];
  const response = await connection.call(offsetCommitApi, { groupId, generationIdOrMemberEpoch: -1, topics });
  if (response) commit.pendingAt = undefined;
  const what = `commit ${commit.serial} of ${groupId} on ${partition.name}`;
  if (client.outcome(what, response?.topics[0].partitions[0]) !== 'NONE') return undefined;
  model.confirm(commit, connection.witness);
  client.history.count('commits acknowledged');
  return true;
}

/** Reads the committed offset back, and has it checked. Undefined if it must be asked again. */
export async function readCommit(client: Client, model: CommitModel): Promise<number | undefined> {
  const { groupId, partition } = model;
  const connection = await client.coordinatorOf(groupId);
  if (!connection) return undefined;
  model.beginRead();
  const topics = [{ name: partition.topic.plan.name, partitionIndexes: [partition.index] }];
  const response = await connection.call(offsetFetchApi, { groupId, topics });
  const answer = response?.topics[0]?.partitions[0];
  const what = `reading commit ${answer?.metadata} of ${groupId} on ${partition.name}`;
  if (client.outcome(what, response?.errorCode ? response : answer) !== 'NONE') return undefined;
  model.sawRead({ offset: answer!.committedOffset, metadata: answer!.metadata }, connection.witness);
  client.history.count('commits read');
  return answer!.committedOffset;
}
