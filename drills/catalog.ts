/** The drills that there are. This file loads with every command, so each drill is imported only when it runs. */
import type { Command } from 'commander';
import type { Drill } from './drill.ts';

export interface DrillOptions {
  quick?: boolean;
  /** The folder for the reports. */
  out: string;
  json?: boolean;
  /** gRPC listeners of the user's own cluster. */
  server?: string[];
  /** The `/metrics` URLs of its brokers. */
  metrics?: string[];
}

export interface DrillEntry {
  /** One sentence: what a pass shows. */
  promise: string;
  /** `any`: it kills nothing, so it takes `--server`. */
  runsOn: 'local' | 'any';
  /** Its own flags. `weir drill all` runs it with their defaults. */
  addOptions?(command: Command): void;
  /** `run` reports through `drill.report`. An error that it throws is a miss, unless that is a `CannotRun`. */
  load(): Promise<{ run(drill: Drill): Promise<void> }>;
}

export const DRILLS: Readonly<Record<string, DrillEntry>> = {};
