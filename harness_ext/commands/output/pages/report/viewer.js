// The document view. Its state is in these URL keys: run, beside, doc, trial (from 1), show and search.

const formatPercent = (share) => (100 * share).toFixed(1);
const createNote = (text) => createElement("p", "note", text);
const findRun = (label) => pageData.runs.find((run) => run.label === label);
const defaultRun = pageData.defaultRun ?? pageData.runs[0]?.label;

const FILTERS = {
  refused: (trial) => isPresent(trial.refusal),
  unreadable: (trial) => trial.unreadable,
  truncated: (trial) => trial.truncated,
  off_format: (trial) => trial.off_format,
  noted: (trial) => trial.notes.length,
};
const getFilter = ({ show }) => (Object.hasOwn(FILTERS, show) ? FILTERS[show] : null);

function memoize(compute) {
  const cache = new Map();
  return (key) => (cache.has(key) ? cache : cache.set(key, compute(key))).get(key);
}

// A page on disk may load scripts but may not fetch JSON, so each data file calls receiveData.
const pendingFiles = new Map();
window.receiveData = (name, content) => pendingFiles.get(name)(content);
const loadFile = memoize((name) => {
  const { promise, resolve, reject } = Promise.withResolvers();
  const hint = "If the report was rebuilt, reload this page. If it was moved, keep its directory together.";
  pendingFiles.set(name, resolve);
  const onerror = () => reject(new Error(`This run's data file is missing. ${hint}`));
  document.head.append(createElement("script", { src: `data/${name}.js`, onerror }));
  return promise;
});

/** A run's documents with their mean score, lowest first. Trials are decoded on first use. */
const loadEntries = memoize(async (run) => {
  const [documents, { scores, parses }] = await Promise.all([run.documents, run.results].map(loadFile));
  const entries = documents.map((doc, index) => {
    const trialScores = scores[doc.id];
    const decodeTrial = (json, trial) => ({ ...JSON.parse(json), score: trialScores[trial] });
    const score = trialScores.reduce((sum, value) => sum + value) / trialScores.length;
    const [chunk, offset] = [Math.floor(index / pageData.chunkSize), index % pageData.chunkSize];
    const loadResponses = async () => (await loadFile(`${run.results}-${chunk}`))[offset].flat();
    return { run, doc, score, loadResponses, getTrials: memoize(() => parses[index].flat().map(decodeTrial)) };
  });
  return entries.sort((a, b) => a.score - b.score);
});

/** Lines as spans: [4, 1, 2] gives [[1, 2], [4, 4]]. */
function getSpans(lines) {
  const spans = [];
  for (const line of lines.toSorted((a, b) => a - b)) {
    if (spans.at(-1)?.[1] === line - 1) spans.at(-1)[1] = line;
    else spans.push([line, line]);
  }
  return spans;
}

function createLegend(labels) {
  const keys = Object.entries(labels).flatMap(([kind, text]) => [createElement("span", `key ${kind}`, text), " "]);
  return createElement("p", "note", ...keys);
}

function renderTags({ passages: [passage] }, tags) {
  const rows = createLineRows(passage.lines, { gold: passage.tags, predicted: tags });
  rows.forEach((row, index) => {
    row.classList.toggle("wrong", passage.tags[index] !== tags[index]);
    row.title = `gold ${passage.tags[index]}, predicted ${tags[index]}`;
  });
  return [createLegend({ gold: "gold", predicted: "predicted", wrong: "tags differ" }), ...rows];
}

function renderPairs(doc, answer) {
  const getLinks = ([review, reply]) => getSpans(review).flatMap((a) => getSpans(reply).map((b) => [a, b]));
  const indexLinks = (pairs) => new Map(pairs.flatMap(getLinks).map((link) => [String(link), link]));
  const [gold, predicted] = [doc.pairs, answer].map(indexLinks);
  const getKind = (key) => (!predicted.has(key) ? "gold" : gold.has(key) ? "both" : "predicted");
  const links = [...new Map([...gold, ...predicted])].map(([key, spans]) => ({ spans, kind: getKind(key) }));
  const columns = doc.passages.map(({ lines }, side) => {
    const getTags = (source) => {
      const [tags, spans] = [lines.map(() => "O"), [...source.values()].map((link) => link[side])];
      for (const [first, last] of spans) tags.fill("I", first, last + 1);
      for (const [first] of spans) tags[first] = "B";
      return tags;
    };
    const rows = createLineRows(lines, { gold: getTags(gold), predicted: getTags(predicted) });
    return { title: ["Review", "Reply"][side], rows };
  });
  return [createLegend({ gold: "gold", predicted: "predicted", both: "link in both" }), createPairView(columns, links)];
}

function renderLabels({ passages: [passage], labels }, predicted) {
  const rows = createLineRows(passage.lines, {});
  rows.forEach((row, index) => {
    const [gold, label] = [labels[index], predicted[index] || "(no label)"];
    const isWrong = gold !== predicted[index];
    row.classList.toggle("wrong", isWrong);
    row.append(createElement("span", "label note", isWrong ? `${gold} → ${label}` : gold));
  });
  return [createLegend({ wrong: "labels differ: gold → predicted" }), ...rows];
}

/** By problem, the function that returns the elements for an answer on its document. */
const ANSWER_RENDERERS = { am: renderTags, ape: renderPairs, labels: renderLabels, completion: renderTags };
const renderPlainAnswer = (doc, answer) => [
  createElement("pre", "", JSON.stringify(answer)),
  ...doc.passages.flatMap(({ lines }) => createLineRows(lines, {})),
];

function listWarnings(trial) {
  const status = FILTERS.refused(trial)
    ? "The request was refused, so the answer scores as empty."
    : trial.unreadable
      ? "No answer could be parsed from the response, so it scores as empty."
      : trial.off_format && "The response was parsed, but deviates from the requested format.";
  return [status, trial.truncated && "The response was truncated at the token limit.", ...trial.notes].filter(Boolean);
}

async function renderPanel({ run, doc, getTrials, loadResponses }, requestedIndex, side) {
  const [trials, responses] = [getTrials(), await loadResponses()];
  const trial = trials[Math.min(requestedIndex, trials.length - 1)];
  const buttons = trials.map((other, index) => {
    const onclick = () => urlState.update({ view: "documents", doc: doc.id, trial: index + 1 });
    const flag = ["refused", "unreadable", "truncated"].find((name) => FILTERS[name](other));
    const attributes = { "aria-current": other === trial, "data-key": `${side} ${index}`, onclick };
    const label = `Trial ${index + 1}: ${formatPercent(other.score)}`;
    return createElement("button", attributes, label, flag && createElement("b", "", ` ${flag}`));
  });
  const text = trial.refusal || responses[trials.indexOf(trial)];
  const placeholder = pageData.withoutText ? "Omitted, since responses quote the corpus." : "Empty.";
  const response = [
    createElement("h4", "", FILTERS.refused(trial) ? "Refusal" : "Response"),
    createElement("ul", "warnings", ...listWarnings(trial).map((warning) => createElement("li", "", warning))),
    text ? createElement("pre", "", text) : createNote(placeholder),
  ];
  const answer = (ANSWER_RENDERERS[run.problem] ?? renderPlainAnswer)(doc, trial.answer);
  const badges = run.deviations.flatMap((deviation) => [" ", createElement("span", "badge bad", deviation)]);
  const parts = [createElement("div", "response", ...response), createElement("div", "", ...answer)];
  const content = [createElement("div", "trials", ...buttons), createElement("div", "answer", ...parts)];
  return createElement("div", "panel", createElement("h4", "", run.label, ...badges), ...content);
}

async function renderDocument(entry, otherEntries, state) {
  const [trials, requested] = [entry.getTrials(), Number(state.trial) - 1];
  const index = requested in trials ? requested : trials.findIndex(getFilter(state) ?? Boolean);
  const getIdentity = (doc) => JSON.stringify([doc.passages.map((p) => [p.lines, p.tags]), doc.pairs, doc.labels]);
  const other = otherEntries?.find(({ doc }) => doc.id === entry.doc.id && getIdentity(doc) === getIdentity(entry.doc));
  const beside = other ? await renderPanel(other, index, "beside") : createNote("The other run lacks this document.");
  const panels = createElement("div", "panels", await renderPanel(entry, index, "run"), otherEntries && beside);
  return [createElement("h3", "", entry.doc.id), panels];
}

/** The list and the detail for a URL state. A missing run or document gives a message, never a substitute. */
async function resolveState(state) {
  const [entries, otherEntries] = await Promise.all([state.run ?? defaultRun, state.beside].map((label) => {
    if (label && !findRun(label)) throw new Error(`This report has no responses of “${label}”. Choose a run.`);
    return label && loadEntries(findRun(label));
  }));
  const [query, filter] = [(state.search ?? "").trim().toLowerCase(), getFilter(state)];
  const hasQuery = (text) => text.toLowerCase().includes(query);
  const matches = entries
    .filter(({ doc }) => hasQuery(doc.id) || doc.passages.some(({ lines }) => lines.some(hasQuery)))
    .filter(({ getTrials }) => !filter || getTrials().some(filter));
  const entry = state.doc ? matches.find(({ doc }) => doc.id === state.doc) : matches[0];
  const message = matches.length ? `${state.doc} is not in the list. Choose a document.` : "No document matches.";
  const detail = entry ? await renderDocument(entry, otherEntries, state) : [createNote(message)];
  return { count: `${matches.length} of ${entries.length}, lowest score first`, matches, id: entry?.doc.id, detail };
}

function startViewer() {
  const renderList = createListbox($("list"), (doc, { byKeyboard }) => {
    urlState.update({ view: "documents", doc, trial: null }, { replace: byKeyboard });
    scrollToTop(byKeyboard ? document.querySelector(".viewer") : $("detail"));
  });
  for (const id of ["run", "beside"]) $(id).append(...pageData.runs.map(({ label }) => new Option(label, label)));
  const reset = { view: "documents", doc: null, trial: null };
  urlState.bindControl($("run"), "run", { ...reset, beside: null });
  urlState.bindControl($("beside"), "beside", { view: "documents" });
  for (const id of ["show", "search"]) urlState.bindControl($(id), id, reset);

  let latestState;
  urlState.subscribe(async (state) => {
    latestState = state;
    const { problem } = findRun(state.run) ?? findRun(defaultRun);
    $("run").value = state.run ?? defaultRun;
    pageData.runs.forEach((run, index) => ($("beside").options[index + 1].disabled = run.problem !== problem));
    const handleError = (error) => ({ count: "", matches: [], detail: [createNote(error.message)] });
    const { count, matches, id, detail } = await resolveState(state).catch(handleError);
    if (state !== latestState) return; // the state changed while the run loaded
    $("count").textContent = count;
    renderList(matches.map(({ doc, score }) => ({ key: doc.id, label: doc.id, detail: formatPercent(score) })), id);
    replaceContent($("detail"), ...detail);
  });
}
