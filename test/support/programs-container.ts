import { LOOPBACK } from '#cli/programs/ports';

/** Pinned images. MinIO's are frozen and have moved once already, so each has a setting. */
const IMAGES = {
  minio: process.env.WEIR_TEST_MINIO_IMAGE ?? 'quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z',
  etcd: process.env.WEIR_TEST_ETCD_IMAGE ?? 'quay.io/coreos/etcd:v3.5.21',
  kafka: process.env.WEIR_TEST_KAFKA_IMAGE ?? 'apache/kafka:4.4.0',
};

// On Linux a container shares this machine's loopback. Elsewhere Docker runs in a VM, and ports have to be published.
const SHARES_NETWORK = process.platform === 'linux';

let dockerProbe: Promise<boolean> | undefined;

/** Whether a Docker engine answers. `WEIR_TEST_DOCKER=off` says no without asking. */
export function dockerRuns() {
  dockerProbe ??= (async () => {
    if (process.env.WEIR_TEST_DOCKER === 'off') return false;
    const { getContainerRuntimeClient } = await import('testcontainers');
    return getContainerRuntimeClient().then(
      () => true,
      () => false,
    );
  })();
  return dockerProbe;
}

/** Runs `entrypoint` in a new container at each launch. The data folder has the same path inside as outside. */
export function containerLauncher(image: keyof typeof IMAGES, entrypoint: string) {
  return {
    bindHost: SHARES_NETWORK ? LOOPBACK : '0.0.0.0',
    peerHost: SHARES_NETWORK ? LOOPBACK : 'host.docker.internal',
    launch: (launch) => launchContainer(IMAGES[image], entrypoint, launch),
  };
}

async function launchContainer(image, entrypoint, { args, env, ports, dataDir, onOutput }) {
  const { GenericContainer, Wait, getContainerRuntimeClient } = await import('testcontainers');

  // `withExposedPorts` would publish on every interface.
  class LoopbackContainer extends GenericContainer {
    withLoopbackPorts() {
      if (SHARES_NETWORK) return this.withNetworkMode('host');
      const byPort = (value) => Object.fromEntries(ports.map((port) => [`${port}/tcp`, value(port)]));
      this.createOpts.ExposedPorts = byPort(() => ({}));
      this.hostConfig.PortBindings = byPort((port) => [{ HostIp: LOOPBACK, HostPort: String(port) }]);
      return this;
    }
  }

  const started = await new LoopbackContainer(image)
    .withLoopbackPorts()
    .withEntrypoint([entrypoint])
    .withCommand([...args])
    .withEnvironment({ HOME: '/tmp', ...env })
    .withUser(`${process.getuid()}:${process.getgid()}`)
    .withBindMounts([{ source: dataDir, target: dataDir }])
    .withLogConsumer((stream) => stream.on('data', (text) => onOutput(String(text))))
    // The caller probes for readiness itself.
    .withWaitStrategy(Wait.forAll([]))
    .start();
  const container = (await getContainerRuntimeClient()).container.getById(started.getId());
  return {
    pid: undefined,
    exited: container.wait().then(() => container.remove({ v: true })),
    async signal(signal) {
      await container.kill({ signal }).catch((error) => {
        const hasExited = error.statusCode === 404 || error.statusCode === 409;
        if (!hasExited) throw error;
      });
    },
  };
}
