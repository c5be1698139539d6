import { Command } from 'commander';
import { addDrillCommand } from '#drills/command';
import { addAclCommand } from './acl.ts';
import { addMigrateCommand } from '#migrate/command';
import { addClusterCommand } from './cluster/command.ts';
import { addDevCommand } from './dev/command.ts';
import { exitWith } from './exit.ts';
import { addGroupCommand } from './group.ts';
import { fixHeapGrowth } from './heap.ts';
import { addMetadataCommand } from './metadata.ts';
import { addQueueCommand } from './queue/command.ts';
import { addRecordCommands } from './records/command.ts';
import { addServeCommand } from './serve.ts';
import { refusal } from './settings/values.ts';
import { addTopicCommand } from './topic.ts';
import { addUserCommand } from './user.ts';
import { VERSION } from './version.ts';

process.on('uncaughtException', exitWith);
// A reader that has gone away, as in `weir serve | head`, is no reason to stop a broker.
for (const output of [process.stdout, process.stderr]) output.on('error', () => undefined);

fixHeapGrowth();

const program = new Command('weir')
  .description('A message broker whose data lives in S3-compatible storage.')
  .version(VERSION)
  .configureOutput({ outputError: (message) => exitWith(refusal(message.replace(/^error: /, ''))) });

addServeCommand(program);
addDevCommand(program);
addClusterCommand(program);
addTopicCommand(program);
addQueueCommand(program);
addGroupCommand(program);
addAclCommand(program);
addUserCommand(program);
addRecordCommands(program);
addMetadataCommand(program);
addMigrateCommand(program);
addDrillCommand(program);

program.parseAsync().catch(exitWith);
