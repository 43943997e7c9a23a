// BullMQ doing the benchmark's job with its built-in limiter.
//   peer.mjs REDIS work API JOBS MILLIS
//   peer.mjs REDIS add COUNT TENANT [CALL_MILLIS ...]
import { Queue, Worker } from 'bullmq';

const [redis, role, ...args] = process.argv.slice(2);
const { hostname: host, port } = new URL(redis);
const connection = { host, port: Number(port) };
const queue = new Queue('api', { connection });

if (role === 'add') {
  const [count, tenant, ...lengths] = args;
  // As many at once as the benchmark sends to Sluice.
  let next = 0;
  await Promise.all(Array.from({ length: 1 + Math.floor(count / 1000) }, async () => {
    while (next < Number(count)) {
      const millis = lengths.length ? Number(lengths[next % lengths.length]) : undefined;
      await queue.add('call', { id: tenant + next++, tenant, millis }, { removeOnComplete: true });
    }
  }));
  await queue.close();
  console.log('added');
} else {
  const [api, max, duration] = args;
  const worker = new Worker('api', async job => {
    const reply = await fetch(`${api}/call`, { method: 'POST', body: JSON.stringify(job.data) });
    await reply.text();
    if (reply.status === 429) {
      await queue.rateLimit(1000 * Number(reply.headers.get('retry-after')));
      throw Worker.RateLimitError();
    }
  }, { connection, concurrency: 32, limiter: { max: Number(max), duration: Number(duration) } });
  await worker.waitUntilReady();
  console.log('ready');
}
