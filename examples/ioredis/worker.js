// A Redis Streams consumer on ioredis. It publishes its result and acks in one transaction.
const { hostname } = require('node:os');
const { setTimeout: sleep } = require('node:timers/promises');
const Redis = require('ioredis');

const { BROKER_URL, INPUT_QUEUE, INPUT_GROUP, OUTPUT_QUEUE, WORK_MS = '20' } = process.env;
// Longer than any batch takes: an entry that is idle for this long belongs to a dead consumer.
const CLAIM_AFTER_MS = process.env.CLAIM_AFTER_MS ?? '5000';
const NAME = `${hostname()}-${process.pid}`;

// With no timeout, a read on a link that has died in silence would wait for ever.
const connect = () => new Redis(BROKER_URL, { socketTimeout: 5000 }).on('error', (error) => console.error(error.message));
// A read that blocks holds up its whole connection.
const [reader, writer] = [connect(), connect()];

async function handle([id, fields]) {
  const job = JSON.parse(fields[fields.indexOf('body') + 1]);
  await sleep(Number(WORK_MS));
  const result = JSON.stringify({ done: job.id });
  await writer.multi().xadd(OUTPUT_QUEUE, '*', 'body', result).xack(INPUT_QUEUE, INPUT_GROUP, id).exec();
}

async function next() {
  const [, claimed] = await reader.xautoclaim(INPUT_QUEUE, INPUT_GROUP, NAME, CLAIM_AFTER_MS, '0-0', 'COUNT', 10);
  if (claimed.length > 0) return claimed;
  const reply = await reader.xreadgroup('GROUP', INPUT_GROUP, NAME, 'COUNT', 10, 'BLOCK', 250, 'STREAMS', INPUT_QUEUE, '>');
  return reply?.[0][1] ?? [];
}

async function main() {
  for (;;) {
    try {
      // An entry whose work fails stays pending, and is claimed again once it has been idle.
      const outcomes = await Promise.allSettled((await next()).map(handle));
      outcomes.filter((it) => it.reason).forEach((it) => console.error(it.reason.message));
    } catch (error) {
      console.error(`could not read: ${error.message}`);
      await sleep(250);
    }
  }
}

main();
