import { type KafkaOptions, startKafkaFrom } from '../../cli/programs/kafka.ts';
import { program } from './programs.ts';

export { type KafkaOptions, QUIET_LOGS } from '../../cli/programs/kafka.ts';

export async function startKafka(options?: KafkaOptions) {
  return startKafkaFrom(await program('kafka'), options);
}
