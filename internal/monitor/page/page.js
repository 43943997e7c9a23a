import { card, STATES } from './card.js';
import { duration, number } from './chart.js';

const [note, trouble, found, main, nav] = ['#note', '#trouble', '#found', 'main', 'nav'].map(s => document.querySelector(s));
const get = path => fetch(path, { signal: AbortSignal.timeout(5000) });

// patch makes a node like another and touches only what differs, so that the reader's selection and focus stay.
function patch(node, like) {
  if (node.nodeName !== like.nodeName) return node.replaceWith(like);
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== like.data) node.data = like.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!like.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of like.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patchChildren(node, [...like.childNodes]);
}

function patchChildren(parent, children) {
  const old = [...parent.childNodes];
  children.forEach((child, i) => old[i] ? patch(old[i], child) : parent.append(child));
  for (const extra of old.slice(children.length)) extra.remove();
}

function summary(policies) {
  return Object.entries(STATES).flatMap(([state, words]) => {
    const those = policies.filter(p => p.state === state);
    if (those.length === 0) return [];
    const link = Object.assign(document.createElement('a'), { href: `#policy-${those[0].name}` });
    link.dataset.state = state;
    link.append(Object.assign(document.createElement('span'), { className: 'state', textContent: `${words}: ${number(those.length)}` }));
    return [link];
  });
}

let shown = 'never';

async function refresh() {
  let problem = '';
  try {
    const view = await (await get('page.json')).json();
    const rank = p => Object.keys(STATES).indexOf(p.state);
    const policies = (view.policies ?? []).toSorted((a, b) => rank(a) - rank(b));
    patchChildren(main, policies.map(p => card(p, view.history[p.name])));
    patchChildren(nav, summary(policies));
    if (view.stale) {
      problem = 'Redis does not answer.';
    } else {
      shown = new Date().toLocaleTimeString();
      const whose = view.embedded ? 'This worker alone, on an embedded Redis that shares no quota and keeps nothing' : 'The whole fleet';
      note.textContent = policies.length ? `${whose}, at ${shown}` : 'No worker has published a policy in this Redis.';
    }
  } catch {
    problem = 'The worker does not answer.';
  }
  const text = problem && `${problem} These figures are old: the last update was ${shown}.`;
  if (trouble.textContent !== text) trouble.textContent = text;
  setTimeout(refresh, 1000);
}

function words(task) {
  return [
    `${task.id} (${task.type}): ${task.state}`,
    task.waiting_on && `waiting on ${task.waiting_on}`,
    task.policy && `behind about ${number(task.ahead)} in the line of ${task.policy}`,
    task.runs_in_seconds !== null && `runs in about ${duration(task.runs_in_seconds)}`,
    task.last_error && `last error: ${task.last_error}`,
  ].filter(Boolean).join('; ');
}

document.querySelector('form').addEventListener('submit', async event => {
  event.preventDefault();
  try {
    const reply = await get(`task.json?id=${encodeURIComponent(event.target.elements.task.value)}`);
    found.textContent = reply.ok ? words(await reply.json()) : await reply.text();
  } catch {
    found.textContent = 'The worker does not answer.';
  }
});

refresh();
