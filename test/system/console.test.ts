/** The console of a real broker, in real Chromium. */
import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { RejectJob } from '#client/index';
import { ADMIN, AUTH_ARGS, addUser } from '../support/auth.ts';
import { launchBrowser, openTab } from '../support/browser.ts';
import { clientOf, eventually, newName, range, serverOf } from '../support/client.ts';
import { grpcApi } from '../support/grpc.ts';
import { describeWith } from '../support/programs-suite.ts';
import { runningWeir } from '../support/system.ts';
import { startWeir } from '../support/weir.ts';

const MARKUP = '<img src=x onerror="document.title=1"></script><b id=injected>';

let weir;
let browser;

async function visit(place: string, name?: string) {
  const page = await openTab(browser);
  await page.goto(`${weir.httpUrl}/#${place}${name === undefined ? '' : `?${new URLSearchParams({ name })}`}`);
  return page;
}
const press = (scope, name: string) => scope.getByRole('button', { name, exact: true }).first().click();
const column = (scope, number: number) => scope.locator(`tbody td:nth-child(${number})`).allInnerTexts();
const card = (page, name: string) => page.getByRole('region', { name, exact: true });

async function filledTopic(records, options = {}) {
  const [client, topic] = [clientOf(serverOf(weir)), newName()];
  await client.topics.create(topic, { partitions: 1, ...options });
  await client.producer(topic).sendAll(records);
  return { client, topic };
}

await describeWith(['chromium'], 'the console', () => {
  beforeAll(async () => {
    const rules = '--host-resolver-rules=MAP *.example 127.0.0.1';
    [weir, browser] = await Promise.all([
      startWeir({ args: ['--http-hosts', 'weir.example'] }),
      launchBrowser([rules]),
    ]);
  });
  afterAll(() => Promise.all([browser?.close(), weir?.dispose()]));

  test('charts live traffic, and loads nothing from elsewhere', async () => {
    const { client, topic } = await filledTopic([]);
    const page = await openTab(browser);
    const origins = new Set();
    page.on('request', (request) => origins.add(new URL(request.url()).origin));
    await page.goto(weir.httpUrl);
    await page.getByText('Healthy').waitFor();
    expect(await column(card(page, 'Brokers'), 4)).toEqual([weir.bootstrap]);
    await eventually(async () => {
      await client.publish(topic, { value: 'x' });
      expect(await card(page, 'Records a second').innerText()).toMatch(/Written [1-9]/);
    });
    expect([...origins]).toEqual([weir.httpUrl]);
  });

  test('pages through records, and shows their contents as text', async () => {
    const records = range(120).map((n) => ({ value: `v${n}`, timestamp: Date.UTC(2040, 0, 1 + n) }));
    const odd = [
      { value: null },
      { value: Buffer.from([0, 255]) },
      { key: MARKUP, value: MARKUP, headers: { [MARKUP]: MARKUP } },
    ];
    const { topic } = await filledTopic([...records, ...odd], {
      configs: { 'message.timestamp.after.max.ms': `${2 ** 50}` },
    });
    const page = await visit('topics');
    await page.getByLabel('Filter by name').fill(topic.toUpperCase());
    await eventually(async () => expect(await column(page, 4)).toEqual(['123']));
    await page.getByRole('link', { name: topic }).click();
    const shown = card(page, 'Records');
    const expectOffsets = (from, count) =>
      eventually(async () => expect((await column(shown, 1)).map(Number)).toEqual(range(count, from).reverse()));
    await expectOffsets(73, 50);
    expect((await shown.locator('summary').allTextContents()).slice(0, 4)).toEqual([
      MARKUP,
      'hex00 ff',
      'null',
      'v119',
    ]);
    await shown.locator('summary').first().click();
    expect(await shown.locator('details[open] pre').allInnerTexts()).toEqual([MARKUP, MARKUP, `${MARKUP}: ${MARKUP}`]);
    expect(await page.locator('main img, #injected').count()).toBe(0);

    for (const [button, from, count] of [
      ['Older', 23, 50],
      ['Older', 0, 23],
      ['Newer', 23, 50],
      ['Oldest', 0, 50],
    ]) {
      await press(shown, button);
      await expectOffsets(from, count);
    }
    for (const [text, from] of [
      ['100', 100],
      ['2040-03-31T00:00Z', 90],
    ]) {
      await shown.getByRole('textbox').fill(text);
      await page.keyboard.press('Enter');
      await expectOffsets(from, 123 - from);
    }
  });

  test('resets a group only after showing what that does, and not while it has members', async () => {
    const { client, topic } = await filledTopic(range(10).map(() => ({ value: 'x' })));
    const group = `../${MARKUP}?&#`;
    const lag = async () => (await client.groups.describe(group)).lag;
    await client.groups.reset(group, { topic, to: 'latest' });
    const page = await visit('groups');
    await page.getByRole('link', { name: group }).click();
    const preview = async () => {
      await press(page, 'Reset offsets…');
      await press(page, 'Preview');
      await page.getByText('reads 10 again').waitFor();
    };
    await preview();
    await press(page, 'Cancel');
    expect(await lag()).toBe(0);
    await preview();
    await press(page, 'Reset offsets');
    await page.getByText('The offsets have been reset.').waitFor();
    expect(await lag()).toBe(10);

    await client.consume(topic, { group })[Symbol.asyncIterator]().next();
    await press(page, 'Reset offsets…');
    await page.getByLabel('Go on from').selectOption('latest');
    await press(page, 'Preview');
    await press(page, 'Reset offsets');
    expect(await page.getByRole('dialog').getByRole('alert').innerText()).toContain('has members; stop them first');
  });

  test('redrives one dead letter or all, and purges, each after asking', async () => {
    const { client, topic } = await filledTopic(range(3).map((n) => ({ value: `job ${n}` })));
    const stats = () => client.queues.stats(topic);
    await client.queues.create(topic, { topic, from: 'earliest' });
    const worker = client.worker(topic, () => Promise.reject(new RejectJob(MARKUP)), { onError() {} });
    await eventually(async () => expect(await stats()).toMatchObject({ deadLettered: 3, inFlight: 0 }));
    await worker.close();

    const page = await visit('queues');
    await page.getByRole('link', { name: topic }).first().click();
    const letters = card(page, 'Dead letters');
    await eventually(async () => expect(await column(letters, 4)).toEqual([MARKUP, MARKUP, MARKUP]));
    await press(page, 'Redrive all…');
    // The focus is on Cancel.
    await page.keyboard.press('Enter');
    for (const [button, verb, outcome, before, after] of [
      ['Redrive…', 'Redrive', 'Redrove 1 dead letter.', 0, 1],
      ['Redrive all…', 'Redrive', 'Redrove 2 dead letters.', 1, 3],
      ['Purge…', 'Purge', 'Purged 3 records.', 3, 0],
    ]) {
      await press(page, button);
      expect((await stats()).ready).toBe(before);
      await press(page, verb);
      await page.getByText(outcome).waitFor();
      expect((await stats()).ready).toBe(after);
    }
    await letters.getByText('There are no dead letters.').waitFor();
  });

  test("another site's page can neither drive it, nor frame it, nor reach it under its own name", async () => {
    const { client, topic } = await filledTopic([{ value: 'x' }]);
    await client.queues.create(topic, { topic, from: 'earliest' });
    const site = createServer((_, reply) => reply.setHeader('content-type', 'text/html').end('<body>'));
    await once(site.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void site.close().closeAllConnections());
    const page = await (await browser.newContext()).newPage();
    onTestFinished(() => page.context().close());
    const { port } = new URL(weir.httpUrl);

    // Browsers send Sec-Fetch headers to loopback addresses, and only Origin to a plain name.
    for (const [from, to] of [
      ['127.0.0.1', weir.httpUrl],
      ['other.example', `http://weir.example:${port}`],
    ]) {
      await page.goto(`http://${from}:${site.address().port}`);
      const outcomes = await page.evaluate(
        async ([to, topic]) => {
          const frame = Object.assign(document.createElement('iframe'), { src: to });
          await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
          const [purge, post] = [`${to}/api/queue/purge?name=${topic}`, { method: 'POST', body: '{}' }];
          const tries = await Promise.allSettled([
            fetch(`${to}/api/topics`),
            fetch(purge, { ...post, headers: { 'content-type': 'application/json' } }),
            fetch(purge, { ...post, mode: 'no-cors' }),
          ]);
          return tries.map(({ status }) => status);
        },
        [to, topic],
      );
      expect(outcomes).toEqual(['rejected', 'rejected', 'rejected']);
      expect(page.frames()[1].url()).toMatch(/^chrome-error:/);
    }
    expect((await client.queues.stats(topic)).ready).toBe(1);

    const rebound = await page.goto(`http://other.example:${port}/api/topics`);
    expect([rebound.status(), (await rebound.json()).message]).toEqual([403, expect.stringContaining('--http-hosts')]);
    await page.goto(`http://weir.example:${port}/#queues?name=${topic}`);
    await press(page, 'Pause…');
    await press(page, 'Pause');
    await page.getByText('Paused.').waitFor();
  });

  test('its API names what is wrong with a request', async () => {
    const { topic } = await filledTopic([]);
    const reset = { topic, to: 'earliest', effect: 'store' };
    for (const [path, body, status, words] of [
      ['topic', undefined, 400, '"name" is missing'],
      ['topic?name=absent', undefined, 404, 'absent'],
      ['group?name=absent', undefined, 404, 'absent'],
      ['queue?name=absent', undefined, 404, 'absent'],
      [`topic/records?name=${topic}&offset=-1`, undefined, 400, '"offset" must be a whole number'],
      [`topic/records?name=${topic}&partition=7`, undefined, 404, '7'],
      ['group/reset?name=g', null, 400, 'a JSON object'],
      ['group/reset?name=g', { ...reset, to: [null] }, 400, '"to" must be'],
      ['group/reset?name=g', { ...reset, to: [{ partition: 0, offset: 5 }] }, 400, 'ends at 0'],
      ['queue/redrive?name=q', {}, 400, '"ids" must be'],
    ]) {
      const post = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) };
      const reply = await fetch(`${weir.httpUrl}/api/${path}`, body === undefined ? {} : post);
      expect([reply.status, (await reply.json()).message], path).toEqual([status, expect.stringContaining(words)]);
    }
    const missing = await visit('topics', 'absent');
    expect(await missing.getByRole('alert').innerText()).toMatch(/^Not found.*absent/);
  });

  test('acts as the user who signed in, and shows each refusal', async () => {
    const own = await runningWeir({ args: AUTH_ARGS });
    const [client, admin] = [clientOf(serverOf(own), ADMIN), grpcApi(own.ports.grpc, ADMIN)];
    onTestFinished(() => admin.close());
    const user = await addUser(own.ports.grpc, 'viewer');
    for (const name of ['seen', 'hidden']) {
      await client.topics.create(name, { configs: { 'retention.ms': '987654321' } });
      await client.queues.create(name, { topic: name });
      await client.publish(name, { value: 'a secret' });
    }
    const rule = { principal: 'User:viewer', resourceName: 'seen', operation: 'describe' };
    await admin.createAcls({ acls: ['topic', 'group'].map((resourceType) => ({ ...rule, resourceType })) });
    expect((await fetch(own.httpUrl)).status).toBe(401);

    const page = await openTab(browser, { httpCredentials: user });
    const refusal = (scope = page) => scope.getByRole('alert').innerText();
    await page.goto(own.httpUrl);
    await page.getByRole('banner').getByText('User:viewer').waitFor();
    expect(await refusal()).toMatch(/not allowed.*403.*viewer/);
    await page.getByRole('link', { name: 'Topics' }).click();
    await eventually(async () => expect((await column(page, 1)).map((text) => text.trim())).toEqual(['seen']));
    await page.getByRole('link', { name: 'seen' }).click();
    expect(await refusal(card(page, 'Records'))).toContain('403');
    expect(await page.content()).not.toMatch(/a secret|987654321/);

    await page.goto(`${own.httpUrl}/#queues?name=seen`);
    await press(page, 'Purge…');
    await press(page, 'Purge');
    expect(await refusal(page.getByRole('dialog'))).toContain('403');
    expect((await client.queues.stats('seen')).ready).toBe(1);
    await admin.deleteUser({ name: 'viewer' });
    await page.getByText('You are not signed in (401)').first().waitFor();
  });

  test('says so while the broker is gone, and goes on when it is back', async () => {
    const own = await runningWeir();
    const page = await openTab(browser);
    await page.goto(own.httpUrl);
    await page.getByText('Healthy').waitFor();
    await own.kill();
    await page.getByText('The broker does not answer.').waitFor();
    await page.getByText('Healthy').waitFor({ state: 'detached' });
    await own.start();
    await page.getByText('Healthy').waitFor();
  });
});
