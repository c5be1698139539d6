/** Rewrites the table of APIs in docs/compatibility.md from the gateway's tables of requests. */
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { authRequests } from '../gateway/kafka/auth-requests.ts';
import { groupRequests } from '../gateway/kafka/group-requests.ts';
import { apiVersions } from '../gateway/kafka/requests/api-versions.ts';
import { topicRequests } from '../gateway/kafka/topic-requests.ts';
import { transactionRequests } from '../gateway/kafka/transaction-requests.ts';

export const PAGE = fileURLToPath(new URL('../docs/compatibility.md', import.meta.url));
const TABLE = /^\| API \| Key \| Versions \|\n(\|.*\n)*/m;

/** The page's text with its table as it should be. */
export function withCurrentTable(page: string): string {
  if (!TABLE.test(page)) throw new Error(`${PAGE} has no table of APIs`);
  const handlers = [...topicRequests, ...groupRequests, ...transactionRequests, ...authRequests];
  const rows = [apiVersions(handlers), ...handlers]
    .sort((a, b) => a.api.key - b.api.key)
    .map(({ api, versions }) => `| ${api.name} | ${api.key} | ${[...new Set(versions)].join('–')} |\n`);
  return page.replace(TABLE, `| API | Key | Versions |\n|---|---|---|\n${rows.join('')}`);
}

if (process.argv[1] === fileURLToPath(import.meta.url))
  writeFileSync(PAGE, withCurrentTable(readFileSync(PAGE, 'utf8')));
