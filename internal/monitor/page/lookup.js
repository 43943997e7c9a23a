// The box that looks a task, a row or a batch up, and keeps its answer fresh.
const form = document.querySelector('form'), found = document.querySelector('#found');
const EVERY = 2000;
// A search may read every task's ID, so it gets only one part in so many of the time.
const SHARE = 20;

let asked = 0;

// follow looks a name up until another question is asked. known is the first line of the last answer, if that had a task or a batch.
async function follow(question, name, known) {
  const start = performance.now();
  let text = 'The worker does not answer.', isOver = false;
  try {
    const reply = await fetch(`task.json?id=${encodeURIComponent(name)}`, { signal: AbortSignal.timeout(30000) });
    if (reply.ok) {
      const answer = await reply.json();
      text = answer.lines.join('\n');
      // A task is found at once by its ID.
      if (answer.id && !answer.others) name = answer.id;
      known = answer.custom_id ?? name;
    } else {
      isOver = reply.status === 404 && Boolean(known);
      text = isOver ? `${known} has finished or was cancelled, and is no longer kept.` : await reply.text();
    }
  } catch {
    // The text says so.
  }
  if (question !== asked) return;
  if (found.textContent !== text) found.textContent = text;
  if (!isOver) setTimeout(() => question === asked && follow(question, name, known), Math.max(EVERY, SHARE * (performance.now() - start)));
}

form.addEventListener('submit', event => {
  event.preventDefault();
  found.textContent = 'Looking…';
  follow(++asked, form.elements.task.value);
});
