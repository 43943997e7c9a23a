import { card, stateOf, STATES } from './card.js';
import { number } from './chart.js';
import './lookup.js';

const [note, trouble, main, nav] = ['#note', '#trouble', 'main', 'nav'].map(s => document.querySelector(s));
const NAMED = 20;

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

// showCards leaves each card where it is, so that none moves from under its reader. New ones go last.
function showCards(cards) {
  const ids = new Set(cards.map(c => c.id));
  for (const old of [...main.children]) if (!ids.has(old.id)) old.remove();
  for (const fresh of cards) {
    const old = document.getElementById(fresh.id);
    if (old) patch(old, fresh); else main.append(fresh);
  }
}

const linkTo = (policy, textContent) => Object.assign(document.createElement('a'), { href: `#policy-${policy.name}`, textContent });

// summary counts the policies in each state, and names the troubled ones if there are several policies.
function summary(policies) {
  const counts = Object.entries(STATES).flatMap(([state, words]) => {
    const those = policies.filter(p => stateOf(p) === state);
    if (those.length === 0) return [];
    const link = linkTo(those[0], '');
    link.dataset.state = state;
    link.append(Object.assign(document.createElement('span'), { className: 'state', textContent: `${words}: ${number(those.length)}` }));
    return [link];
  });
  const troubled = policies.filter(p => policies.length > 1 && !['open', 'at_quota'].includes(stateOf(p)));
  return [...counts, ...troubled.slice(0, NAMED).map(p => linkTo(p, p.name))];
}

let shown = 'never';
// The browser cannot scroll to the address's card as it loads, since there are no cards yet.
let awaitedCard = location.hash.slice(1);

async function refresh() {
  let problem = '';
  try {
    const view = await (await fetch('page.json', { signal: AbortSignal.timeout(5000) })).json();
    const rank = p => Object.keys(STATES).indexOf(stateOf(p));
    const policies = (view.policies ?? []).toSorted((a, b) => rank(a) - rank(b));
    showCards(policies.map(p => card(p, view.history[p.name])));
    patchChildren(nav, summary(policies));
    if (awaitedCard && policies.length > 0) {
      document.getElementById(awaitedCard)?.scrollIntoView();
      awaitedCard = '';
    }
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

refresh();
