/** The package's main entry. It loads nothing of the broker; `weir/broker` has `startBroker()`. */
export type { Access, Acl, NewAcl, ReplayLimit, ReplayTarget } from './access.ts';
export type { SecurityOptions, TlsOptions } from '#proto/credentials';
export { type ErrorKind, WeirError } from '#runtime/errors';
export type { PartitionOffset, Position } from './arguments.ts';
export { type Client, type ClientOptions, connect } from './client.ts';
export type { Consumer, ConsumerOptions } from './consumer.ts';
export type { Group, GroupDescription, Groups } from './groups.ts';
export { type Job, RejectJob, RetryJob } from './job.ts';
export type { Producer, ProducerOptions } from './producer.ts';
export type { Filter, QueueSettings } from './queue-settings.ts';
export type { DeadLetter, NewSubscription, QueueCounts, Queues, QueueStats, Subscription } from './queues.ts';
export type { Reader, ReadOptions } from './reader.ts';
export type { Bytes, Header, NewRecord, StoredRecord } from './records.ts';
export type { Configs, Erasure, Topic, TopicConfig, TopicDescription, Topics } from './topics.ts';
export type { TransactOptions } from './transactions.ts';
export type { User, Users } from './users.ts';
export type { Handler, Worker, WorkerOptions } from './worker.ts';
