/**
 * The outside programs that tests and benchmarks use. Each comes from PATH, else from a container where Docker runs
 * (servers only), else from its package registry into `.tools/`. Nothing here needs vitest.
 */
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { ETCD } from '../../cli/programs/etcd.ts';
import { findOnPath, findOrInstall, installOnce, missingProgram, runInstaller } from '../../cli/programs/install.ts';
import { kafkaLibsOnPath } from '../../cli/programs/kafka-jars.ts';
import { processLauncher } from '../../cli/programs/launcher.ts';
import { MINIO } from '../../cli/programs/minio.ts';
import { containerLauncher, dockerRuns } from './programs-container.ts';

export const TOOLS_DIR = process.env.WEIR_TOOLS_DIR ?? fileURLToPath(new URL('../../.tools', import.meta.url));
export const CLIENTS_DIR = fileURLToPath(new URL('../clients', import.meta.url));
export const EXAMPLES_DIR = fileURLToPath(new URL('../../examples', import.meta.url));
const PROTOS_DIR = fileURLToPath(new URL('../../proto/weir/v1', import.meta.url));

function required(command: string, remedy: string) {
  const path = findOnPath(command);
  if (!path) throw missingProgram(command, remedy);
  return path;
}

const java = () => required('java', 'install a JDK, 17 or newer');

/** Names an install after the files that it is built from, so that changing one builds it again. */
function nameFor(prefix: string, files: string[]) {
  const hash = createHash('sha256');
  for (const file of files) hash.update(readFileSync(file));
  return `${prefix}-${hash.digest('hex').slice(0, 12)}`;
}

function filesIn(folder: string, pattern: RegExp) {
  const names = readdirSync(folder).filter((name) => pattern.test(name));
  return names.sort().map((name) => join(folder, name));
}

async function serverLauncher(program) {
  if (!findOnPath(program.command) && (await dockerRuns())) return containerLauncher(program.command, program.command);
  return processLauncher(await findOrInstall(program, TOOLS_DIR));
}

/** A folder with the jars that a pom.xml names. */
function jarsFromMaven(name: string, pom: string, remedy = 'install Maven') {
  return installOnce(TOOLS_DIR, nameFor(name, [pom]), async (folder) => {
    const maven = required('mvn', remedy);
    await runInstaller(maven, ['-B', '-q', '-f', pom, 'dependency:copy-dependencies', `-DoutputDirectory=${folder}`]);
  });
}

async function pythonWith(requirements: string) {
  const venv = await installOnce(TOOLS_DIR, nameFor('python', [requirements]), async (folder) => {
    await runInstaller(required('python3', 'install Python 3 with its venv module'), ['-m', 'venv', folder]);
    await runInstaller(join(folder, 'bin', 'python'), ['-m', 'pip', 'install', '--quiet', '-r', requirements]);
  });
  return join(venv, 'bin', 'python');
}

function kafkaLibsFromMaven(client = 'java') {
  const remedy = "install Maven, or put the bin folder of Apache Kafka 4.4's download on PATH";
  return jarsFromMaven('kafka', join(CLIENTS_DIR, client, 'pom.xml'), remedy);
}

/** Debian keeps PostgreSQL's server off PATH. */
function debianPostgres() {
  const root = '/usr/lib/postgresql';
  const versions = existsSync(root) ? readdirSync(root).sort((a, b) => Number(b) - Number(a)) : [];
  return versions.map((version) => join(root, version, 'bin', 'postgres')).find(existsSync);
}

async function compileJava(client: string, libs: string) {
  const jars = join(libs, '*');
  const sources = filesIn(join(CLIENTS_DIR, client), /\.java$/);
  const classes = await installOnce(TOOLS_DIR, nameFor(`${client}-clients`, sources), async (folder) => {
    const javac = required('javac', 'install a JDK, 17 or newer');
    await runInstaller(javac, ['-proc:none', '-cp', jars, '-d', folder, ...sources]);
  });
  return { java: java(), classpath: `${classes}:${jars}` };
}

/** Installs the package of a command that is missing, where this process may. */
async function installFromDebian(command: string) {
  const apt = findOnPath('apt-get');
  if (findOnPath(command) || !apt || process.getuid?.() !== 0) return;
  await runInstaller(apt, ['update', '-qq']);
  await runInstaller(apt, [
    'install',
    '-qq',
    '-y',
    '--no-install-recommends',
    '-o',
    'DPkg::Lock::Timeout=300',
    command,
  ]);
}

const SOURCES = {
  /** A launcher for `startMinio`. */
  minio: () => serverLauncher(MINIO),

  /** A launcher for `startEtcd`. */
  etcd: () => serverLauncher(ETCD),

  /** `{ java, libs, classpath }`: Apache Kafka's broker, tools and Java client, on this machine. */
  async 'kafka-jars'() {
    const command = java();
    const libs = kafkaLibsOnPath() ?? (await kafkaLibsFromMaven());
    return { java: command, libs, classpath: join(libs, '*') };
  },

  /** `{ launcher, classpath }`: a shell in which `java` can run Apache Kafka's broker. */
  async kafka() {
    if (!kafkaLibsOnPath() && (await dockerRuns())) {
      return { launcher: containerLauncher('kafka', '/bin/sh'), classpath: '/opt/kafka/libs/*' };
    }
    return { launcher: processLauncher('/bin/sh'), classpath: (await program('kafka-jars')).classpath };
  },

  /** `{ java, classpath }`: the jars, and the compiled programs of test/clients/java. */
  'java-clients': async () => compileJava('java', (await program('kafka-jars')).libs),

  /** `{ java, classpath }`: Kafka Streams, and the compiled application of test/clients/streams. */
  'kafka-streams': async () => compileJava('streams', kafkaLibsOnPath() ?? (await kafkaLibsFromMaven('streams'))),

  /** `{ java, classpath }`: Kafka Connect, with Debezium's PostgreSQL connector. */
  async connect() {
    const command = java();
    const libs = await jarsFromMaven('connect', join(CLIENTS_DIR, 'connect', 'pom.xml'));
    return { java: command, classpath: join(libs, '*') };
  },

  /** The folder that holds `postgres`, `initdb` and `psql`. */
  async postgres() {
    const server =
      debianPostgres() ?? (await findOrInstall({ command: 'postgres', packageName: 'postgresql' }, TOOLS_DIR));
    return dirname(realpathSync(server));
  },

  /** The path of a Python that can import confluent_kafka. */
  'confluent-kafka': () => pythonWith(join(CLIENTS_DIR, 'python', 'requirements.txt')),

  /** The path of a Python that can import confluent_kafka's serializers for Avro, JSON Schema and Protobuf. */
  'confluent-serializers': () => pythonWith(join(CLIENTS_DIR, 'serializers', 'requirements.txt')),

  /** The path of kcat. Debian's is wanted for its old librdkafka. */
  async kcat() {
    await installFromDebian('kcat');
    return required('kcat', 'run `sudo apt-get install kcat` or `brew install kcat`');
  },

  /** The path of Chromium, or of Chrome. */
  async chromium() {
    const other = findOnPath('chromium', 'chromium-browser', 'google-chrome');
    if (other) return other;
    await installFromDebian('chromium');
    return required('chromium', 'run `sudo apt-get install chromium`');
  },

  /** The path of Prometheus's checker of rules, which conda-forge's Prometheus lacks. */
  promtool: async () => findOnPath('promtool') ?? join(await unpackedFromDebian('prometheus'), 'usr/bin/promtool'),

  /** The path of the program in test/clients/go, which drives franz-go, sarama and kafka-go. */
  'go-clients': () => buildGoProgram('go-clients', join(CLIENTS_DIR, 'go')),

  /** The path of a Python that can import grpc and grpc_tools. */
  grpcio: () => pythonWith(join(EXAMPLES_DIR, 'workers', 'python', 'requirements.txt')),

  /** The path of the Go worker in examples/, built by its own script from stubs that are generated afresh. */
  async 'go-worker'() {
    const source = join(EXAMPLES_DIR, 'workers', 'go');
    const inputs = [...filesIn(source, /\.(go|mod|sum|sh|yaml)$/), ...filesIn(PROTOS_DIR, /\.proto$/)];
    const built = await installOnce(TOOLS_DIR, nameFor('go-worker', inputs), async (folder) => {
      required('go', 'install Go');
      await runInstaller(join(source, 'build.sh'), [join(folder, 'worker')]);
    });
    return join(built, 'worker');
  },

  /** Paths of programs that check the deployment files. */
  helm: () => findOrInstall({ command: 'helm', packageName: 'kubernetes-helm' }, TOOLS_DIR),
  'kube-apiserver': () => findOrInstall({ command: 'kube-apiserver', packageName: 'kubernetes-server' }, TOOLS_DIR),
  'docker-compose': () => findOrInstall({ command: 'docker-compose', packageName: 'docker-compose' }, TOOLS_DIR),

  /** The path of grpcurl. */
  grpcurl: () => findOrInstall({ command: 'grpcurl', packageName: 'grpcurl' }, TOOLS_DIR),
};

export type ProgramName = keyof typeof SOURCES;
export const PROGRAM_NAMES = Object.keys(SOURCES) as ProgramName[];

const found = new Map();

/** Finds or installs a program. Rejects with the remedy if it cannot be had. */
export function program(name: ProgramName) {
  if (!found.has(name)) found.set(name, SOURCES[name]());
  return found.get(name);
}

/** Builds the Go module in `sourceDir`, unless that has been done for these sources, and returns the binary's path. */
export async function buildGoProgram(name: string, sourceDir: string) {
  const sources = filesIn(sourceDir, /\.go$|^go\.(mod|sum)$/);
  const built = await installOnce(TOOLS_DIR, nameFor(name, sources), async (folder) => {
    await runInstaller(
      required('go', 'install Go'),
      ['build', '-buildvcs=false', '-o', join(folder, name), '.'],
      sourceDir,
    );
  });
  return join(built, name);
}

/**
 * The root under which a Debian package and those that it lacks here are unpacked. Installing it would also start its
 * service, on every interface.
 */
export function unpackedFromDebian(packageName: string) {
  return installOnce(TOOLS_DIR, `debian-${packageName}`, async (folder) => {
    if (!findOnPath('apt-get')) throw missingProgram(packageName, 'put it on PATH');
    for (const name of ['lists', 'archives']) mkdirSync(join(folder, name, 'partial'), { recursive: true });
    const own = [`Dir::State::lists=${folder}/lists`, `Dir::Cache=${folder}`, 'Debug::NoLocking=1'];
    const apt = (...args: string[]) =>
      runInstaller('apt-get', ['-qq', ...own.flatMap((each) => ['-o', each]), ...args]);
    await apt('update');
    await apt('install', '--download-only', '--reinstall', '--no-install-recommends', packageName);
    for (const file of filesIn(join(folder, 'archives'), /\.deb$/))
      await runInstaller('dpkg-deb', ['-x', file, folder]);
    for (const name of ['lists', 'archives']) rmSync(join(folder, name), { recursive: true });
  });
}
