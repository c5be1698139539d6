/** `weir drill governance`: tries each boundary as a user would, and then finds the attempts in the audit topic. */
import { AUDIT_TOPIC } from '#broker/access/model';
import type { Drill } from '../drill.ts';
import { rehearseCeiling, rehearseErasure, rehearseReplay, rehearseRights } from './boundaries.ts';
import { rehearseRevocation } from './revocation.ts';
import { Stage, valuesOf } from './stage.ts';

const EXPECTED_EVENTS = [
  'User:stranger denied',
  'User:admin acl.create',
  'User:admin acl.delete',
  'User:admin user.delete',
  'User:admin replay.limit',
  'User:admin topic.erase',
  'User:owner topic.configure',
  'User:support subscription.seek',
];

async function checkAudit({ drill, admin, secrets }: Stage): Promise<void> {
  let lines: string[] = [];
  let missing = EXPECTED_EVENTS;
  const isWhole = async (): Promise<boolean> => {
    lines = await valuesOf(admin.read(AUDIT_TOPIC));
    const events = lines.map((line) => JSON.parse(line) as { principal: string; action: string });
    missing = EXPECTED_EVENTS.filter(
      (wanted) => !events.some(({ principal, action }) => `${principal} ${action}` === wanted),
    );
    return missing.length === 0;
  };
  await drill.until('the audit topic', isWhole, 30_000).catch(() => drill.signal.throwIfAborted());
  const { report } = drill;
  report.checkNone(
    'The audit topic says who did what',
    missing.map((event) => `no ${event}`),
    EXPECTED_EVENTS.join(', '),
  );
  const leaks = lines.filter((line) => secrets.some((secret) => line.includes(secret))).length;
  report.check('It holds no password and no erased key', leaks === 0, `${leaks} of ${lines.length} events do`);
}

export async function run(drill: Drill): Promise<void> {
  const stage = await Stage.start(drill);
  await rehearseRights(stage);
  await rehearseReplay(stage);
  await rehearseCeiling(stage);
  await rehearseErasure(stage);
  await rehearseRevocation(stage);
  await checkAudit(stage);
}
