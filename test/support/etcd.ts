import { type EtcdOptions, startEtcd as start } from '../../cli/programs/etcd.ts';
import { program } from './programs.ts';

/** A real etcd of one or more members. */
export async function startEtcd(options: EtcdOptions = {}) {
  return start({ launcher: await program('etcd'), ...options });
}
