import { clusterOf } from '#broker/cluster/clustered';
import type { Cluster } from '#broker/cluster/membership';
import { PeerListener } from '#broker/cluster/peers/listener';
import { connectEtcd } from '#metadata/etcd/client';
import type { Etcd } from '#metadata/etcd/types';
import type { Address } from '#runtime/network';
import type { Runtime } from '#runtime/runtime';
import type { ClusterPlan } from './settings/plan.ts';

export interface ClusterDrivers {
  cluster: Cluster;
  /** Where the peer listener is bound. */
  address: Address;
  close: () => Promise<void>;
}

export function openEtcd({ urls, prefix, tls, auth }: ClusterPlan['etcd']): Promise<Etcd> {
  return connectEtcd({ urls, prefix, tls, username: auth?.user, password: auth?.password });
}

/** Binds the peer listener and connects to etcd. A lone broker never loads this module or its libraries. */
export async function openClusterDrivers(runtime: Runtime, plan: ClusterPlan, peer: Address): Promise<ClusterDrivers> {
  const etcd = await openEtcd(plan.etcd);
  try {
    const peers = await PeerListener.bind(runtime, peer);
    return {
      cluster: clusterOf({ etcd, secret: plan.secret, peers }),
      address: peers.address,
      close: () => peers.close().finally(() => etcd.close()),
    };
  } catch (error) {
    await etcd.close();
    throw error;
  }
}
