// Everything from Redis is set as text, never as markup.
import { draw, duration, number } from './chart.js';

const STATES = { open: 'Within quota', at_quota: 'At quota', cooldown: 'Cooling down', held: 'Held', paused: 'Paused',
  down: 'API down', needs_workers: 'Needs workers' };
const note = document.querySelector('#note');

function bar(share) {
  return Object.assign(document.createElement('progress'), { value: share, title: `${Math.round(share * 100)}%` });
}

function addRow(table, ...cells) {
  const row = table.tBodies[0].insertRow();
  for (const cell of cells) row.insertCell().append(cell);
  return row;
}

// rates averages over a few samples, so that a slow limit draws no sawtooth.
function rates(history) {
  return history.slice(1).map((point, i) => {
    const before = history[Math.max(i - 2, 0)];
    return [point.at, Math.max(point.admitted - before.admitted, 0) * 1000 / (point.at - before.at)];
  });
}

function card(policy, history) {
  const section = document.querySelector('template').content.firstElementChild.cloneNode(true);
  const part = selector => section.querySelector(selector);
  const calls = rates(history);
  const limit = history.at(-1).limit;
  const stopped = ['paused', 'held', 'down', 'needs_workers'].includes(policy.state);
  section.dataset.state = policy.state;
  for (const [selector, text] of Object.entries({
    h2: policy.name,
    '.state': STATES[policy.state],
    '.why': policy.waiting_on ? `Waiting on ${policy.waiting_on}` : 'No task waits',
    '.rate': (calls.length ? number(calls.at(-1)[1]) : '–') + (limit ? ` of ${number(limit)}` : ''),
    '.waiting': number(policy.waiting),
    '.oldest': policy.waiting ? duration(policy.oldest_wait_seconds) : '–',
    '.drain': policy.waiting && !stopped ? duration(policy.drain_seconds) : '–',
    '.refused': number(policy.refused),
    '.failed': number(policy.failed),
  })) part(selector).textContent = text;

  draw(part('.calls'), [['', calls], ['limit', history.filter(p => p.limit).map(p => [p.at, p.limit])]]);
  draw(part('.backlog'), [['', history.map(p => [p.at, p.waiting])]]);

  for (const l of policy.limits) {
    const binds = l.name === policy.binding_limit;
    const spent = l.remaining === null ? `per ${l.per}` : bar(1 - l.remaining / l.capacity);
    addRow(part('.limits'), l.name + (binds ? ' (binds)' : ''), l.in_force, spent).classList.toggle('binds', binds);
  }
  if (policy.learned_rate) addRow(part('.limits'), 'learned from the API', `${number(policy.learned_rate)}/s`, '');
  for (const t of policy.busiest_tenants) {
    addRow(part('.tenants'), t.tenant || '(no tenant)', number(t.waiting), bar(t.waiting / policy.waiting));
  }
  if (!policy.waiting) addRow(part('.tenants'), 'Nobody', '', '');
  return section;
}

async function refresh() {
  let trouble = '';
  try {
    const view = await (await fetch('page.json')).json();
    const policies = (view.policies ?? []).toSorted((a, b) => (b.state !== 'open') - (a.state !== 'open'));
    // A redraw would clear text that the reader has selected.
    if (getSelection().isCollapsed) document.querySelector('main').replaceChildren(...policies.map(p => card(p, view.history[p.name])));
    if (view.stale) trouble = 'Redis does not answer.';
  } catch {
    trouble = 'The worker does not answer.';
  }
  note.textContent = trouble ? `${trouble} These figures are old.` : `The whole fleet, at ${new Date().toLocaleTimeString()}`;
  note.classList.toggle('lost', trouble !== '');
  setTimeout(refresh, 1000);
}

refresh();
