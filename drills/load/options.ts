/** The flags that shape a drill's load. This file loads with every command, so it stays light. */
import type { Command } from 'commander';
import { parsedBy } from '#cli/arguments';
import { durationBetween, integerBetween, oneOf, sizeBetween } from '#cli/settings/values';
import type { DrillOptions } from '../catalog.ts';

export type Protocol = 'kafka' | 'grpc';

export interface LoadOptions extends DrillOptions {
  /** Records a second. */
  rate?: number;
  recordSize?: number;
  partitions?: number;
  protocol?: Protocol | 'both';
  /** In milliseconds. */
  duration?: number;
}

/** `duration` says what that flag means for this drill. */
export function addPaceOptions(command: Command, duration: string): Command {
  return command
    .option('--rate <count>', 'records a second', parsedBy(integerBetween('10', '200000')))
    .option('--record-size <size>', 'of each value (default: 1KiB)', parsedBy(sizeBetween('1', '512KiB')))
    .option('--partitions <count>', 'of its topics (default: 6)', parsedBy(integerBetween('1', '1000')))
    .option('--duration <time>', duration, parsedBy(durationBetween('100ms', '24h')));
}

export function addLoadOptions(command: Command, duration: string): Command {
  const parseProtocol = parsedBy(oneOf(['kafka', 'grpc', 'both']));
  return addPaceOptions(command, duration).option(
    '--protocol <kafka|grpc|both>',
    'of its producers (default: both)',
    parseProtocol,
  );
}
