import { execFile, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { QUICK_JVM } from '../../cli/programs/kafka.ts';
import { program, type ProgramName } from './programs.ts';

const CLIENT_TIMEOUT_MS = 150_000;

export { QUICK_JVM };

/** The main class behind each `kafka-<name>.sh`. */
const TOOLS = {
  acls: 'AclCommand',
  topics: 'TopicCommand',
  configs: 'ConfigCommand',
  'console-producer': 'ConsoleProducer',
  'console-consumer': 'consumer.ConsoleConsumer',
  'consumer-groups': 'consumer.group.ConsumerGroupCommand',
  'share-groups': 'consumer.group.ShareGroupCommand',
  features: 'FeatureCommand',
  'metadata-quorum': 'MetadataQuorumCommand',
  groups: 'GroupsCommand',
  'get-offsets': 'GetOffsetShell',
  'delete-records': 'DeleteRecordsCommand',
  'log-dirs': 'LogDirsCommand',
  cluster: 'ClusterTool',
  transactions: 'TransactionsCommand',
  'reassign-partitions': 'reassign.ReassignPartitionsCommand',
  'broker-api-versions': 'BrokerApiVersionsCommand',
};

/** Runs a client program to its end and returns what it printed. Rejects, with its stderr, if it fails or hangs. */
export function runClient(command: string, args: string[], stdin = '') {
  return new Promise<string>((resolve, reject) => {
    const options = { timeout: CLIENT_TIMEOUT_MS, killSignal: 'SIGKILL', maxBuffer: 64 << 20 };
    const child = execFile(command, args, options, (error, stdout) => (error ? reject(error) : resolve(stdout)));
    child.stdin.on('error', () => child.stdin.destroy());
    child.stdin.end(stdin);
  });
}

/** The command and first arguments that run a class of test/clients/java, or of another compiled program. */
export async function javaCommand(mainClass: string, from: ProgramName = 'java-clients') {
  const { java, classpath } = await program(from);
  return { command: java, args: [...QUICK_JVM, '-cp', classpath, mainClass] };
}

/** Some tools take their options only before the subcommand, and others only after it. */
function withServer(tool: string, args: string[], bootstrap: string) {
  const server = ['--bootstrap-server', bootstrap];
  return ['features', 'metadata-quorum', 'transactions'].includes(tool) ? [...server, ...args] : [...args, ...server];
}

/** One JVM for Apache Kafka's command-line tools. `run` takes one tool at a time, and returns its standard output. */
export async function startKafkaTools(bootstrap: string) {
  const { command, args } = await javaCommand('ToolRunner');
  const jvm = spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'] });
  const outcomes = createInterface({ input: jvm.stdout })[Symbol.asyncIterator]();
  return {
    async run(tool: keyof typeof TOOLS, toolArgs: string[], stdin = '') {
      const mainClass = `org.apache.kafka.tools.${TOOLS[tool]}`;
      jvm.stdin.write(`${JSON.stringify({ mainClass, args: withServer(tool, toolArgs, bootstrap), stdin })}\n`);
      const { value, done } = await outcomes.next();
      if (done) throw new Error(`the JVM exited during kafka-${tool}`);
      const { code, stdout, stderr } = JSON.parse(value);
      if (code !== 0) throw new Error(`kafka-${tool} ${toolArgs.join(' ')} exited with ${code}:\n${stdout}${stderr}`);
      return stdout;
    },
    close: () => void jvm.kill('SIGKILL'),
  };
}
