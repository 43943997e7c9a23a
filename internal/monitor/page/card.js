// A policy's card. Everything from Redis is set as text, never as markup.
import { draw, duration, number } from './chart.js';

// STATES has the troubled ones first.
export const STATES = {
  down: 'Down', held: 'Held', needs_workers: 'Needs workers', paused: 'Paused', cooldown: 'Cooling down',
  troubled: 'Needs a look', at_quota: 'At quota', open: 'Within quota',
};
const LISTED = 10, LONG_WORD = /\S{11}/;

// stateOf is the policy's state, unless that would hide a trouble in a part of the policy.
export const stateOf = policy => policy.troubles.length > 0 && ['open', 'at_quota'].includes(policy.state) ? 'troubled' : policy.state;

function bar(share) {
  const node = document.createElement('progress');
  return Object.assign(node, { value: share, title: `${Math.round(share * 100)}%` });
}

function addRow(table, ...cells) {
  const row = table.tBodies[0].insertRow();
  for (const content of cells) {
    const cell = row.insertCell();
    cell.append(content);
    if (LONG_WORD.test(cell.textContent)) cell.className = 'long';
  }
  return row;
}

const SPANS = [[1, 'a second'], [60, 'a minute'], [3600, 'an hour'], [86400, 'a day']];

// spanOf is the shortest span in which a rate allows at least one.
function spanOf(rate) {
  return rate > 0 ? SPANS.find(([seconds]) => rate * seconds >= 0.999) ?? SPANS.at(-1) : SPANS[0];
}

const periodWords = period => SPANS.find(([seconds]) => seconds === period)?.[1] ?? `in ${duration(period)}`;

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
  if (limit.unit === 'spend') return '–';
  if (level.period_seconds) return `${number(level.used_in_period)} ${periodWords(level.period_seconds)}`;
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

function addHeldUp(table, policy) {
  for (const h of policy.held_up.slice(0, LISTED)) addRow(table, h.who, h.fails ? 'fail' : number(h.waiting), h.why);
  const more = policy.held_up.length - LISTED;
  if (more > 0) addRow(table, `and ${policy.held_up_partial ? 'at least ' : ''}${number(more)} more`, '', `see worker status ${policy.name} --all`);
}

function addStops(table, policy) {
  if (policy.polls_waiting_on) addRow(table, 'polls of jobs', policy.polls_waiting_on);
  for (const s of policy.stopped) addRow(table, s.scope, `${s.reason}, for ${duration(s.seconds)}`);
  for (const c of policy.cooldowns.filter(c => c.seconds_left > 0)) {
    addRow(table, whose(c) || 'all calls', `${c.reason}; ${duration(c.seconds_left)} of cooldown left`);
  }
  for (const t of policy.paused_tenants) addRow(table, `tenant ${t.tenant}`, t.reason ? `paused: ${t.reason}` : 'paused');
}

const whose = cooldown => [cooldown.member, cooldown.tenant, cooldown.value].filter(Boolean).join(' ');

function addLearned(table, policy) {
  const rates = policy.cooldowns.filter(c => c.learned_rate > 0).map(c => [`learned for ${whose(c)}`, c.learned_rate]);
  if (rates.length === 0 && policy.learned_rate) rates.push(['learned from the API', policy.learned_rate]);
  for (const [name, rate] of rates.slice(0, LISTED)) {
    const [seconds, span] = spanOf(rate);
    addRow(table, name, `${number(rate * seconds)} ${span}`, '', '');
  }
}

// drain returns the heading and the figure of the time that the line will take.
function drain(policy) {
  if (policy.drain_unknown) return [`Finishes: ${policy.drain_unknown}`, 'not known'];
  if (!policy.drain_seconds) return ['Finishes in about', '–'];
  return [policy.held_up_waiting ? 'The others finish in about' : 'Finishes in about', duration(policy.drain_seconds)];
}

export function card(policy, history) {
  const section = document.querySelector('template').content.firstElementChild.cloneNode(true);
  const part = selector => section.querySelector(selector);
  const limit = history.at(-1).limit;
  const calls = rates(history, limit);
  const [seconds, span] = spanOf(limit);
  const [finishes, drained] = drain(policy);
  section.id = `policy-${policy.name}`;
  section.dataset.state = stateOf(policy);
  for (const [selector, text] of Object.entries({
    h2: policy.name,
    '.state': STATES[stateOf(policy)],
    '.why': policy.waiting_on ? `Waiting on ${policy.waiting_on}` : 'No task is in line',
    dt: `Calls ${span}`,
    '.rate': (calls.length ? number(calls.at(-1)[1] * seconds) : '–') + (limit ? ` of ${number(limit * seconds)}` : ''),
    '.oldest': policy.waiting ? duration(policy.oldest_wait_seconds) : '–',
    '.oldest-job': duration(policy.oldest_job_seconds),
    '.finishes': finishes,
    '.drain': drained,
    '.plotted': plot(part('.calls'), policy, history, calls),
  })) part(selector).textContent = text;
  for (const name of ['waiting', 'held_up_waiting', 'jobs', 'refused']) part(`.${name}`).textContent = number(policy[name]);
  for (const name of ['pending', 'running', 'retrying', 'failed']) {
    part(`.${name}`).textContent = (policy.counts_estimated && policy[name] ? 'about ' : '') + number(policy[name]);
  }
  if (!policy.jobs) for (const figure of section.querySelectorAll('.of-jobs')) figure.remove();
  if (!policy.held_up_waiting) part('.of-held-up').remove();
  for (const textContent of policy.troubles) part('.troubles').append(Object.assign(document.createElement('li'), { textContent }));
  draw(part('.backlog'), [['', history.map(p => [p.at, p.waiting])]]);

  for (const l of policy.limits) addLimit(part('.limits'), policy, l);
  addLearned(part('.limits'), policy);
  addHeldUp(part('.held-up'), policy);
  for (const t of policy.busiest_tenants) {
    addRow(part('.tenants'), t.tenant || '(no tenant)', number(t.waiting), bar(t.waiting / policy.waiting));
  }
  const more = policy.waiting_tenants - policy.busiest_tenants.length;
  if (more > 0) addRow(part('.tenants'), `and ${number(more)} more`, '', '');
  for (const f of policy.latest_failures.slice(0, LISTED)) addRow(part('.failures'), f.reason, number(f.count));
  for (const f of policy.retry_reasons.slice(0, LISTED)) addRow(part('.retries'), f.reason, number(f.count));
  addStops(part('.stops'), policy);
  for (const m of policy.members) addRow(part('.members'), m.name, m.reason ? `${m.state}: ${m.reason}` : m.state);
  if (policy.spend) {
    const { amount, tenants } = policy.spend;
    addRow(part('.spend'), 'all', money(amount), '');
    for (const t of tenants) addRow(part('.spend'), t.tenant || '(no tenant)', money(t.amount), bar(t.amount / amount));
  }
  return section;
}
