// Calls the gateway that the environment names, and prints what comes back.
import OpenAI, { toFile } from 'openai';

const client = new OpenAI({ maxRetries: 0 });
const chat = { model: 'm', messages: [{ role: 'user', content: 'Hi' }] };
const report = error => console.log(error.constructor.name, error.code);

console.log((await client.chat.completions.create(chat)).choices[0].message.content);
for await (const chunk of await client.chat.completions.create({ ...chat, stream: true })) console.log(chunk.choices[0].delta.content);
console.log((await client.files.create({ purpose: 'batch', file: await toFile(Buffer.alloc(1e6), 'zeros.bin') })).bytes);

const costly = { ...chat, max_tokens: 9000 };
await client.chat.completions.create(costly);
await client.chat.completions.create(costly, { headers: { 'Sluice-Max-Wait': '1' } }).catch(report);
await new OpenAI({ apiKey: 'wrong', maxRetries: 0 }).chat.completions.create(chat).catch(report);
