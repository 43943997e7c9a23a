// A policy's card. Everything from Redis is set as text, never as markup.
import { draw, duration, number } from './chart.js';

// STATES has the troubled ones first.
export const STATES = {
  down: 'Down', held: 'Held', needs_workers: 'Needs workers', paused: 'Paused', cooldown: 'Cooling down',
  at_quota: 'At quota', open: 'Within quota',
};

function bar(share) {
  const node = document.createElement('progress');
  return Object.assign(node, { value: share, title: `${Math.round(share * 100)}%` });
}

function addRow(table, ...cells) {
  const row = table.tBodies[0].insertRow();
  for (const cell of cells) row.insertCell().append(cell);
  return row;
}

// spanOf is the shortest span in which a rate allows at least one.
function spanOf(rate) {
  const spans = [[1, 'a second'], [60, 'a minute'], [3600, 'an hour'], [86400, 'a day']];
  return rate > 0 ? spans.find(([seconds]) => rate * seconds >= 0.999) ?? spans.at(-1) : spans[0];
}

// rates averages over a few samples, so that a slow limit draws no sawtooth.
function rates(history, limit) {
  const back = Math.max(2, limit > 0 ? Math.round(2 / limit) : 0);
  return history.slice(1).map((point, i) => {
    const before = history[Math.max(i - back, 0)];
    return [point.at, Math.max(point.admitted - before.admitted, 0) * 1000 / (point.at - before.at)];
  });
}

// plot draws the limit that binds in its own unit, or else the calls. It returns the caption.
function plot(svg, policy, history, calls) {
  const limit = policy.limits.find(l => l.name === policy.binding_limit);
  const key = limit?.per ? `${limit.name} ${policy.binding_value ?? ''}` : limit?.name;
  const known = history.filter(p => p.uses[key]);
  const scaled = (points, seconds) => points.map(([at, value]) => [at, value * seconds]);
  if (known.length === 0 || limit.unit === 'spend' || limit.unit === 'requests' && !limit.per) {
    const [seconds, span] = spanOf(history.at(-1).limit);
    draw(svg, [['', scaled(calls, seconds)], ['limit', scaled(history.filter(p => p.limit).map(p => [p.at, p.limit]), seconds)]]);
    return `Calls ${span}`;
  }
  const [seconds, span] = limit.unit === 'slots' ? [1, 'in use'] : spanOf(known.at(-1).uses[key][1]);
  draw(svg, ['', 'limit'].map((name, i) => [name, scaled(known.map(p => [p.at, p.uses[key][i]]), seconds)]));
  return `${limit.unit} ${span}` + (limit.per ? `, for ${policy.binding_value || '(none)'}` : '');
}

const money = amount => amount.toLocaleString('en', { minimumFractionDigits: 2, maximumFractionDigits: amount < 1 ? 4 : 2 });

function use(limit, level) {
  if (level.spent !== undefined) return `${money(level.spent)} spent`;
  const [seconds, span] = spanOf(level.per_second);
  return limit.unit === 'slots' ? number(level.used) : `${number(level.used * seconds)} ${span}`;
}

const separated = text => text.replace(/(?<![.\d])\d{4,}/g, digits => number(+digits));

function addLimit(table, policy, l) {
  const binds = l.name === policy.binding_limit && policy.state !== 'needs_workers';
  const inForce = separated(l.in_force) + (l.in_force === l.configured ? '' : ' (overridden)');
  const spent = l.remaining === null ? `per ${l.per}` : bar(1 - l.remaining / l.capacity);
  addRow(table, l.name + (binds && !l.per ? ' (binds)' : ''), inForce, use(l, l), spent).classList.toggle('binds', binds);
  const overridden = v => l.overrides.some(o => o.value === v.value);
  for (const v of [...l.values.filter(v => !overridden(v)), ...l.overrides]) {
    const own = binds && v.value === (policy.binding_value ?? '');
    const row = addRow(table, (v.value || '(none)') + (own ? ' (binds)' : ''),
      separated(v.in_force) + (overridden(v) ? ' (overridden)' : ''), use(l, v), bar(1 - v.remaining / v.capacity));
    row.className = own ? 'value binds' : 'value';
  }
}

export function card(policy, history) {
  const section = document.querySelector('template').content.firstElementChild.cloneNode(true);
  const part = selector => section.querySelector(selector);
  const limit = history.at(-1).limit;
  const calls = rates(history, limit);
  const [seconds, span] = spanOf(limit);
  const moving = ['at_quota', 'cooldown'].includes(policy.state) || policy.state === 'needs_workers' && policy.running > 0;
  section.id = `policy-${policy.name}`;
  section.dataset.state = policy.state;
  for (const [selector, text] of Object.entries({
    h2: policy.name,
    '.state': STATES[policy.state],
    '.why': policy.waiting_on ? `Waiting on ${policy.waiting_on}` : 'No task waits',
    dt: `Calls ${span}`,
    '.rate': (calls.length ? number(calls.at(-1)[1] * seconds) : '–') + (limit ? ` of ${number(limit * seconds)}` : ''),
    '.oldest': policy.waiting ? duration(policy.oldest_wait_seconds) : '–',
    '.oldest-job': duration(policy.oldest_job_seconds),
    '.drain': moving && policy.drain_seconds ? duration(policy.drain_seconds) : '–',
    '.plotted': plot(part('.calls'), policy, history, calls),
  })) part(selector).textContent = text;
  for (const name of ['waiting', 'pending', 'running', 'jobs', 'retrying', 'refused', 'failed']) part(`.${name}`).textContent = number(policy[name]);
  if (!policy.jobs) for (const figure of section.querySelectorAll('.of-jobs')) figure.remove();
  if (policy.polls_waiting_on) addRow(part('.stops'), 'polls of jobs', policy.polls_waiting_on);
  draw(part('.backlog'), [['', history.map(p => [p.at, p.waiting])]]);

  for (const l of policy.limits) addLimit(part('.limits'), policy, l);
  if (policy.learned_rate) addRow(part('.limits'), 'learned from the API', `${number(policy.learned_rate)}/s`, '', '');
  for (const t of policy.busiest_tenants) {
    addRow(part('.tenants'), t.tenant || '(no tenant)', number(t.waiting), bar(t.waiting / policy.waiting));
  }
  const more = policy.waiting_tenants - policy.busiest_tenants.length;
  if (more > 0) addRow(part('.tenants'), `and ${number(more)} more`, '', '');
  for (const f of policy.latest_failures.slice(0, 10)) addRow(part('.failures'), f.reason, number(f.count));
  for (const s of policy.stopped) addRow(part('.stops'), s.scope, `${s.reason}, for ${duration(s.seconds)}`);
  for (const t of policy.paused_tenants) addRow(part('.stops'), `tenant ${t.tenant}`, t.reason ? `paused: ${t.reason}` : 'paused');
  for (const m of policy.members) addRow(part('.members'), m.name, m.reason ? `${m.state}: ${m.reason}` : m.state);
  if (policy.spend) {
    const { amount, tenants } = policy.spend;
    addRow(part('.spend'), 'all', money(amount), '');
    for (const t of tenants) addRow(part('.spend'), t.tenant || '(no tenant)', money(t.amount), bar(t.amount / amount));
  }
  return section;
}
