/** Finds the jars of Apache Kafka's broker and tools. */
import { existsSync, realpathSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { defaultToolsDir, findOnPath, installOnce, missingProgram, runInstaller } from './install.ts';

const VERSION = '4.4.0';
const ARTIFACTS = [
  ['org.apache.kafka', 'kafka_2.13', VERSION],
  ['org.apache.kafka', 'kafka-tools', VERSION],
  ['org.slf4j', 'slf4j-simple', '1.7.36'],
];

function coordinates([group, artifact, version]: string[]): string {
  return `<groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version>`;
}

/** The jars of a Kafka distribution whose scripts are on PATH. */
export function kafkaLibsOnPath(): string | undefined {
  const script = findOnPath('kafka-server-start.sh');
  const libs = script && join(dirname(realpathSync(script)), '..', 'libs');
  return libs && existsSync(libs) ? libs : undefined;
}

async function fetchJars(folder: string): Promise<void> {
  const maven = findOnPath('mvn');
  if (!maven)
    throw missingProgram('Apache Kafka', "put the bin folder of Kafka 4's download on PATH, or install Maven");
  const dependencies = ARTIFACTS.map((each) => `<dependency>${coordinates(each)}</dependency>`).join('');
  const head = `<modelVersion>4.0.0</modelVersion>${coordinates(['weir', 'apache-kafka', '1'])}<packaging>pom</packaging>`;
  const pom = join(folder, 'pom.xml');
  await writeFile(pom, `<project>${head}<dependencies>${dependencies}</dependencies></project>`);
  const goal = 'org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies';
  await runInstaller(maven, ['-B', '-q', '-f', pom, goal, `-DoutputDirectory=${folder}`]);
}

/** From a distribution on PATH, else from Maven Central. */
export async function kafkaClasspath(): Promise<string> {
  if (!findOnPath('java')) throw missingProgram('java', 'install Java 17 or newer');
  return join(kafkaLibsOnPath() ?? (await installOnce(defaultToolsDir(), `kafka-${VERSION}`, fetchJars)), '*');
}
